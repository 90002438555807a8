// Moves an input's zero point out of an integer contraction and into its bias.
//
//   sum(k: (x[k] - z) * w[o, k]) + b[o]
//   =>  sum(k: x[k] * w[o, k]) + (b[o] - z * sum(k: w[o, k]))
//
// Integers wrap, so this is exact. Padding must then hold the zero point, not be skipped. That pays
// only where a padded tile is staged once for many output channels, so never in a depthwise layer.
#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// conditions ? wide(element) - zero_point : 0
struct ShiftedInput {
  Conditions conditions;
  Expr element, zero_point;
};

std::optional<ShiftedInput> match_input(const Expr& factor) {
  const auto [conditions, shifted] = term_of(Op::Add, factor);
  const bool is_shifted = is_apply(shifted, Op::Sub);
  const Expr wide = is_shifted ? shifted->operands[0] : shifted;
  const Expr zero_point = is_shifted ? shifted->operands[1] : literal(wide->dtype, 0);
  if (wide->kind != ExprKind::Cast || zero_point->kind != ExprKind::Literal) return std::nullopt;
  const Expr& element = wide->operands[0];
  const bool fits = cast(wide->dtype, cast(element->dtype, zero_point)) == zero_point;
  if (!is_integer(element->dtype) || !fits) return std::nullopt;
  return ShiftedInput{conditions, element, zero_point};
}

Tensor fold_in(const Tensor& tensor, bool pads_with_zero_point) {
  const Expr sum = tensor->body ? find_reduction(tensor->body) : Expr();
  if (!sum || sum->op != Op::Add || !is_integer(sum->dtype)) return tensor;
  const std::optional<Operands> product = split_constant(sum->operands[0], Op::Mul);
  const std::optional<ShiftedInput> input = product ? match_input(product->varying) : std::nullopt;
  if (!product || !input) return tensor;
  const Expr& weights = product->constant;
  if (!input->conditions.empty() && (!pads_with_zero_point || spans(input->element, weights)))
    return tensor;

  const Expr padded = if_then_else(input->conditions, input->element,
                                   cast(input->element->dtype, input->zero_point));
  const Expr raw_sum = reduce(Op::Add, sum->axes, cast(sum->dtype, padded) * weights);
  const Expr total = reduce(Op::Add, sum->axes, weights);
  const Expr excess = tabulate(tensor->name, total->vars, total) * input->zero_point;

  return replace_sum(tensor, sum, raw_sum, -excess);
}

}  // namespace

Graph fold_zero_points(const Graph& graph, bool pads_with_zero_point) {
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) {
    return fold_in(tensor, pads_with_zero_point);
  });
}

}  // namespace plait
