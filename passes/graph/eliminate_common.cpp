// Keeps one of each set of tensors that have the same definition.
//
//   a[i] = exp(x[i]);  b[j] = exp(x[j]);  c[i] = a[i] + b[i]   =>   c[i] = a[i] + a[i]
#include <map>
#include <unordered_set>

#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// Digests definitions over shared variables, so that the names of their axes do not matter.
class Canonicalizer {
 public:
  Digest digest(const Tensor& tensor) {
    std::vector<Var> axes = tensor->axes;
    Expr body = tensor->body;
    Digest digest;
    digest.add(axes.size());
    if (body->kind == ExprKind::Reduce) {
      digest.add(static_cast<uint64_t>(body->op));
      axes.insert(axes.end(), body->axes.begin(), body->axes.end());
      body = body->operands[0];
    }
    Substitution renaming;
    for (const Var& axis : axes) {
      const auto key = std::pair(renaming.size(), axis.length().digest());
      renaming.emplace_back(axis, shared_.try_emplace(key, "i", axis.length()).first->second);
      digest.add(key.second);
    }
    return digest.add(substitute(body, renaming)->digest);
  }

 private:
  std::map<std::pair<size_t, Digest>, Var> shared_;  // By position and length.
};

}  // namespace

Graph eliminate_common(const Graph& graph) {
  Canonicalizer canonicalizer;
  std::map<Digest, Tensor> first;
  std::unordered_set<Tensor> outputs;
  for (const Output& output : graph.outputs) outputs.insert(output.tensor);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    if (tensor->kind != TensorKind::Compute) return tensor;
    // Whether such an output may stay in the input's memory depends on which operators made it.
    const Tensor& source = tensor->body->tensor;
    if (source && source->kind == TensorKind::Input && outputs.contains(original)) return tensor;
    return first.try_emplace(canonicalizer.digest(tensor), tensor).first->second;
  });
}

}  // namespace plait
