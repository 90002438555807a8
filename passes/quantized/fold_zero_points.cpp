// Moves an input's zero point out of an integer contraction and into its bias.
//
//   sum(k: (x[k] - z) * w[o, k]) + b[o]
//   =>  sum(k: x[k] * w[o, k]) + (b[o] - z * sum(k: w[o, k]))
//
// Integers wrap, so this is exact. Padding must then hold the zero point, not be skipped. That pays
// only where a padded tile is staged once for many output channels, so never in a depthwise layer.
#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/constant_operands.h"
#include "graph/inlining.h"
#include "plait/passes/graph.h"
#include "quantized/shifted_input.h"

namespace plait {
namespace {

Tensor fold_in(const Tensor& tensor, bool pads_with_zero_point) {
  const Expr sum = tensor->body ? find_reduction(tensor->body) : Expr();
  if (!sum || sum->op != Op::Add || !is_integer(sum->dtype)) return tensor;
  const std::optional<Operands> product = split_constant(sum->operands[0], Op::Mul);
  const std::optional<ShiftedInput> input =
      product ? match_shifted_input(product->varying) : std::nullopt;
  if (!product || !input) return tensor;
  if (input->conditions.empty() && !input->is_shifted()) return tensor;
  const Expr& weights = product->constant;
  if (!input->conditions.empty() &&
      (!pads_with_zero_point || is_depthwise(input->element, weights)))
    return tensor;

  const Expr padded = if_then_else(input->conditions, input->element, input->narrow_zero_point());
  const Expr raw_sum = reduce(Op::Add, sum->axes, cast(sum->dtype, padded) * weights);
  const Expr total = reduce(Op::Add, sum->axes, weights);
  const Expr excess = tabulate(tensor->name, total->vars, total) * input->zero_point;

  if (!is_constant(input->zero_point))
    return with_body(tensor, replaced(tensor->body, sum, raw_sum - excess));
  return replace_sum(tensor, sum, raw_sum, -excess);
}

}  // namespace

Graph fold_zero_points(const Graph& graph, bool pads_with_zero_point) {
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) {
    return fold_in(tensor, pads_with_zero_point);
  });
}

}  // namespace plait
