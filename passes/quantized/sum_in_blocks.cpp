// Puts an integer sum over each block inside the float sum that scales the blocks.
//
//   p[o, b] = sum(k: x[b, k] * w[o, b, k]);  y[o] = sum(b: float32(p[o, b]) * s[o, b])
//   =>  y[o] = sum(b: float32(sum(k: x[b, k] * w[o, b, k])) * s[o, b])
//
// Both then stay in registers. Stored, the first would be many times the size of the result.
#include <algorithm>

#include "analysis/access.h"
#include "graph/inlining.h"
#include "plait/ir/accuracy.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

bool is_integer_product(const Tensor& tensor) {
  const Expr sum = tensor->kind == TensorKind::Compute ? find_reduction(tensor->body) : Expr();
  return sum && sum->dtype == DType::Int32 && is_contraction(sum) && !sum->axes.empty() &&
         lengths_of(sum->axes).is_fixed();
}

// The read of the blocks' sums, if each step of `sum` reads one of its own.
Expr blocks_of(const Expr& sum) {
  if (sum->op != Op::Add || sum->dtype != DType::Float32 || sum->operands[0]->has_reduce ||
      !lengths_of(sum->axes).is_fixed() ||
      element_count(extents_of(sum->axes)) > kMaxFloat32Additions ||
      !find_all(sum, ExprKind::If).empty()) {
    return {};
  }
  std::vector<Expr> reads = find_all(sum, ExprKind::Read);
  std::erase_if(reads, [](const Expr& element) { return !is_integer_product(element->tensor); });
  const bool is_each_own = reads.size() == 1 && reads[0]->vars == sum->operands[0]->vars &&
                           std::ranges::all_of(reads[0]->indices, [](const Index& index) {
                             return index.is_constant() || index.as_var();
                           });
  return is_each_own ? reads[0] : Expr();
}

}  // namespace

Graph sum_in_blocks(const Graph& graph) {
  std::unordered_map<Tensor, int> readers = count_readers(graph);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    const Expr sum = tensor->kind == TensorKind::Compute ? find_reduction(tensor->body) : Expr();
    const Expr blocks = sum ? blocks_of(sum) : Expr();
    Tensor result = tensor;
    if (blocks && readers[blocks->tensor] == 1) {
      result = inline_reads(tensor, [&](const Expr& element) {
        return element == blocks ? definition_of(element) : Expr();
      });
    }
    const int count = readers[original];
    readers[result] = count;
    return result;
  });
}

}  // namespace plait
