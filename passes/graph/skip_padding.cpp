// Leaves out the terms of a sum that multiply zero padding, so that its loops can be clipped.
//
//   sum(k: (i + k >= 1 ? x[i + k - 1] : 0) * w[k])   =>   sum(k: i + k >= 1 ? x[..] * w[k] : 0)
//
// Zero times infinity is NaN, so the other factor must be known to be finite.
#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

std::optional<GuardedTerm> without_zero_padding(const Expr& expr) {
  if (expr->kind == ExprKind::Cast) {
    std::optional<GuardedTerm> inner = without_zero_padding(expr->operands[0]);
    // A narrow integer that is computed will be staged for a dot product, padding and all.
    if (!inner || (is_integer(inner->value->dtype) && !inner->value->tensor)) return std::nullopt;
    inner->value = cast(expr->dtype, inner->value);
    return inner;
  }
  if (expr->kind != ExprKind::If || expr->operands[1] != literal(expr->dtype, 0)) {
    return std::nullopt;
  }
  return GuardedTerm{expr->indices, expr->operands[0]};
}

Expr skip_in(const Expr& node) {
  if (node->kind != ExprKind::Reduce || node->op != Op::Add) return node;
  const Expr& product = node->operands[0];
  if (!is_apply(product, Op::Mul)) return node;
  for (const size_t side : {0, 1}) {
    const std::optional<GuardedTerm> padded = without_zero_padding(product->operands[side]);
    const Expr& other = product->operands[1 - side];
    if (!padded || !is_finite(other)) continue;
    return reduce(Op::Add, node->axes,
                  if_then_else(padded->conditions, padded->value * other, literal(node->dtype, 0)));
  }
  return node;
}

}  // namespace

Graph skip_padding(const Graph& graph) {
  return rewrite(graph, [](const Tensor& tensor, const Tensor&) {
    const Expr& body = tensor->body;
    if (!body || !body->has_reduce || (body->kind == ExprKind::Reduce && is_transform(body)))
      return tensor;
    return with_body(tensor, rewrite(body, skip_in));
  });
}

}  // namespace plait
