// Computes a tensor again at each place that reads it, where that is cheaper than keeping it.
//
//   f[j] = float(x[j]);  y[i] = f[p(i)] * (1 - w[i]) + f[p(i) + 1] * w[i]
//   =>   y[i] = float(x[p(i)]) * (1 - w[i]) + float(x[p(i) + 1]) * w[i]
//
// That pays for a tensor that takes little work, that widens its operand, or that its reader mostly
// skips, as when an image shrinks.
#include <algorithm>
#include <unordered_map>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "fusion/planning.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/fusion.h"

namespace plait {
namespace {

// Longer ones never pay, and would take long to try.
constexpr int64_t kMaxInlinedNodes = 192;
// An axis this short, such as a pixel's colours, is unrolled, so vectors lie along the one before.
constexpr int64_t kMaxUnrolledAxis = 4;

// These take long, and overlap better in a loop of their own.
bool is_elementary(const Expr& node) {
  return ((node->op >= Op::Sqrt && node->op <= Op::Cos) || node->op == Op::Pow ||
          node->op == Op::Rem || (node->op == Op::Div && !is_float(node->dtype)));
}

bool is_gather(const Expr& element, const Tensor& reader) {
  if (reader->axes.empty() || element->tensor->kind == TensorKind::Constant) return false;
  const size_t rank = reader->axes.size();
  const Var& lanes =
      reader->axes[rank - (rank > 1 && reader->shape.back() <= kMaxUnrolledAxis ? 2 : 1)];
  return std::ranges::any_of(element->indices,
                             [&](const Index& index) { return !index.stride(lanes); });
}

// In simple operations, over all its elements.
double cost_of(const Tensor& tensor, const Costs& costs) {
  double each = 0;
  visit(tensor->body, [&](const Expr& node) {
    if (node->kind == ExprKind::Read) {
      each += is_gather(node, tensor) ? costs.gathered_byte * byte_size(node->dtype) : 1;
    } else if (!node->operands.empty()) {
      ++each;
    }
  });
  return each * static_cast<double>(usual_size(tensor));
}

bool is_pointwise(const Tensor& tensor) {
  return can_be_chained(tensor) && !tensor->body->has_reduce;
}

// `reader` with `producer` inlined, or null if that is dearer.
Tensor cheaper_with(const Tensor& reader, const Tensor& producer, const Costs& costs) {
  const std::vector<Expr> elements = reads_of(reader->body, producer);
  const bool is_for_fuse = elements.size() == 1 && usual_size(reader) <= usual_size(producer);
  if (!is_pointwise(producer) || is_for_fuse ||
      std::ranges::any_of(find_all(producer->body, ExprKind::Apply), is_elementary) ||
      count_nodes(producer->body) * std::ssize(elements) > kMaxInlinedNodes ||
      producer->body->depth + reader->body->depth > kMaxInlinedDepth ||
      !std::ranges::all_of(elements,
                           [](const Expr& element) { return !!definition_of(element); })) {
    return nullptr;
  }
  const Tensor inlined = inline_reads(reader, [&](const Expr& element) {
    return element->tensor == producer ? definition_of(element) : Expr();
  });
  const double kept = cost_of(producer, costs) + cost_of(reader, costs) +
                      (costs.kept_byte * static_cast<double>(usual_bytes(producer)));
  return cost_of(inlined, costs) <= kept ? inlined : nullptr;
}

}  // namespace

Graph recompute(const Graph& graph, const Machine& machine, std::vector<Intermediate>& inlined) {
  std::unordered_map<Tensor, int> readers = count_readers(graph);
  return rewrite(graph, [&](Tensor tensor, const Tensor& original) {
    for (const Tensor& producer :
         is_pointwise(tensor) ? tensor->producers : std::vector<Tensor>()) {
      const Tensor cheaper =
          readers[producer] == 1 ? cheaper_with(tensor, producer, machine.costs) : nullptr;
      if (!cheaper) continue;
      tensor = cheaper;
      inlined.push_back({producer->name, "inline", 0,
                         "computing it again at each read is cheaper than keeping it"});
    }
    readers[tensor] = readers[original];
    return tensor;
  });
}

}  // namespace plait
