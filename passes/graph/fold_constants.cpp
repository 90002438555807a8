// Computes, once, whatever does not depend on an input, and turns single constants into literals.
//
//   s[c] = gamma[c] / sqrt(variance[c] + epsilon[0])   =>   s = constant
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "plait/passes/graph.h"

namespace plait {
namespace {

// A large broadcast or fill is cheaper to compute than to store.
bool is_worth_storing(const Tensor& tensor) {
  constexpr int64_t kSmall = 4096;
  int64_t sources = 0;
  for (const Tensor& producer : tensor->producers) sources += producer->size();
  return tensor->size() <= (2 * sources) + kSmall;
}

// The foldable tensors that the rest of the graph reads.
Graph constant_frontier(const Graph& graph, const std::unordered_set<Tensor>& spared) {
  std::unordered_set<Tensor> known;
  std::unordered_set<Tensor> listed;
  Graph frontier;
  const auto need = [&](const Tensor& tensor) {
    if (tensor->kind != TensorKind::Constant && known.contains(tensor) &&
        !spared.contains(tensor) && listed.insert(tensor).second) {
      frontier.outputs.push_back({std::to_string(listed.size()), tensor});
    }
  };
  const auto is_known = [&](const Tensor& tensor) { return known.contains(tensor); };
  for (const Tensor& tensor : topological_order(graph)) {
    const bool folds = (tensor->body || tensor->recurrence) && tensor->sizes.empty() &&
                       std::ranges::all_of(tensor->producers, is_known) && is_worth_storing(tensor);
    if (folds || tensor->kind == TensorKind::Constant) {
      known.insert(tensor);
    } else {
      std::ranges::for_each(tensor->producers, need);
    }
  }
  for (const Output& output : graph.outputs) need(output.tensor);
  return frontier;
}

Expr as_literal_if_single(const Expr& element) {
  const Tensor& source = element->tensor;
  const bool is_single = source->kind == TensorKind::Constant && source->size() == 1 &&
                         std::ranges::none_of(element->indices, &Index::is_checked);
  return is_single ? literal(source->data.get(0)) : element;
}

}  // namespace

Graph fold_constants(const Graph& graph, const Evaluator& evaluate, const Graph& spared) {
  const std::vector<Tensor> listed = topological_order(spared);
  const std::unordered_set<Tensor> kept(listed.begin(), listed.end());
  const Graph frontier = constant_frontier(graph, kept);
  const std::vector<Array> arrays = evaluate(frontier);
  std::unordered_map<Tensor, Array> values;
  for (size_t i = 0; i < arrays.size(); ++i) values[frontier.outputs[i].tensor] = arrays[i];
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    if (kept.contains(original)) return tensor;
    const auto value = values.find(original);
    return value != values.end() ? constant(original->name, value->second)
                                 : rewrite_reads(tensor, as_literal_if_single);
  });
}

}  // namespace plait
