// Scales a product of two computed operands, instead of the operands.
//
//   t[j, k] = keys[j, k] * c;  y[i, j] = sum(k: q[i, k] * t[j, k])
//   =>  y[i, j] = sum(k: q[i, k] * keys[j, k]) * c
//
// PyTorch spells attention that way. A decoder would otherwise copy its whole cache for each token.
#include <cmath>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "graph/inlining.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// So mild a scale changes what overflows or underflows only at the ends of the range.
constexpr double kMostScale = 256;

std::optional<Operands> as_scaled(const Expr& factor) {
  if (!factor->tensor || factor->tensor->kind != TensorKind::Compute ||
      factor->tensor->body->has_reduce || !is_apply(factor->tensor->body, Op::Mul))
    return std::nullopt;
  const Expr definition = definition_of(factor);
  std::optional<Operands> split = definition ? split_constant(definition, Op::Mul) : std::nullopt;
  if (!split || !split->varying->tensor || split->constant->kind != ExprKind::Literal)
    return std::nullopt;
  const double size = std::abs(split->constant->value.as_float());
  return size <= kMostScale && size >= 1 / kMostScale ? split : std::nullopt;
}

}  // namespace

Graph hoist_scales(const Graph& graph) {
  std::unordered_map<Tensor, int> readers = count_readers(graph);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    const int count = readers[original];
    readers[tensor] = count;
    const Expr& sum = tensor->body;
    if (tensor->kind != TensorKind::Compute || sum->kind != ExprKind::Reduce ||
        sum->op != Op::Add || !is_float(sum->dtype) || !is_apply(sum->operands[0], Op::Mul))
      return tensor;
    const std::vector<Expr>& factors = sum->operands[0]->operands;
    if (is_constant(factors[0]) || is_constant(factors[1]) ||
        factors[0]->tensor == factors[1]->tensor)
      return tensor;
    Expr scale = literal(sum->dtype, 1);
    const Tensor unscaled = inline_reads(tensor, [&](const Expr& element) {
      const bool is_factor = element == factors[0] || element == factors[1];
      const auto split =
          is_factor && readers[element->tensor] == 1 ? as_scaled(element) : std::nullopt;
      if (split) scale = scale * split->constant;
      return split ? split->varying : Expr();
    });
    if (unscaled == tensor) return tensor;
    const Tensor result = with_body(tensor, read(unscaled, as_indices(tensor->axes)) * scale);
    readers[result] = count;
    return result;
  });
}

}  // namespace plait
