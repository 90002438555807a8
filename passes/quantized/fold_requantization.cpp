// Merges the constants between integers that are dequantized and their quantized result.
//
//   uint8(clip(round(max(float32(a) * s + b, 0) / t) + z, 0, 255))
//   =>  uint8(round(clip(float32(a) * (s / t) + (b / t + z), z, 255)))
//
// That saves a division for each element. Rounding differs, so a result may move by one step.
#include <algorithm>
#include <cmath>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"
#include "quantized/linear_form.h"
#include "quantized/shifted_input.h"

namespace plait {
namespace {

// Terms with greater factors could each overflow where their sum does not, and cancel to NaN.
constexpr double kMostFactor = 0x1p60;
// A larger part of the bias would cancel against its term, and take the low bits with it.
constexpr double kMaxMovedZeroPoint = 1024;

// Rounding to even commutes with adding an even number, so only an odd one is left until after.
Expr as_byte(DType type, const Expr& rounded, bool adds_one) {
  return adds_one ? cast(type, cast(DType::Int16, rounded)) + literal(type, 1)
                  : cast(type, rounded);
}

// The whole float that as_byte made `byte` of, if the byte holds it plus `adds_one`. Or null.
Expr rounding_under(const Expr& byte, bool adds_one) {
  Expr rounded = byte;
  for (int step = 0; step < (adds_one ? 3 : 1) && !rounded->operands.empty(); ++step) {
    rounded = Expr(rounded->operands[0]);
  }
  if (!is_apply(rounded, Op::Round) || rounded->dtype != DType::Float32 ||
      as_byte(byte->dtype, rounded, adds_one) != byte)
    return {};
  Expr bounded = rounded->operands[0];
  for (const Op op : {Op::Min, Op::Max}) {
    if (!is_apply(bounded, op)) return {};
    const Expr bound = bounded->operands[1] + real(adds_one ? 1 : 0);
    if (cast(DType::Float32, cast(byte->dtype, bound)) != bound) return {};
    bounded = Expr(bounded->operands[0]);
  }
  return rounded;
}

// An integer as a float and its zero point. A byte that was only just rounded need not be made.
std::pair<Expr, double> as_float(const Expr& integer) {
  const std::optional<ShiftedInput> input = match_shifted_input(integer);
  if (!input || !input->conditions.empty() || byte_size(input->element->dtype) != 1 ||
      input->zero_point->kind != ExprKind::Literal) {
    return {cast(DType::Float32, integer), 0};
  }
  const double zero_point = input->zero_point->value.as_float();
  for (const bool adds_one : {false, true}) {
    const Expr rounded = rounding_under(input->element, adds_one);
    if (rounded) return {rounded, zero_point - (adds_one ? 1 : 0)};
  }
  return {cast(DType::Float32, cast(DType::Int32, input->element)), zero_point};
}

Expr fold(const Expr& node, const std::string& name) {
  if (node->kind != ExprKind::Cast || !is_integer(node->dtype) || byte_size(node->dtype) != 1 ||
      !is_quantization(node->operands[0])) {
    return node;
  }
  const std::optional<Linear> form = linearize(node->operands[0]);
  if (!form || !form->is_quantized_to(node->dtype)) return node;
  const auto is_moderate = [](const Expr& value) { return magnitude_bound(value) <= kMostFactor; };
  if (!is_moderate(form->bias) || !std::ranges::all_of(form->terms, is_moderate, &Addend::factor))
    return node;
  const auto stored = [&](const Expr& value) { return tabulate_if_whole(name, value); };
  const double odd = std::abs(std::fmod(form->offset, 2));
  Expr bias = form->bias + real(form->offset - odd);
  Expr sum;
  for (const auto& [whole, factor] : form->terms) {
    const auto [integer, zero_point] = as_float(whole);
    const bool moves = std::abs(zero_point * finite_value(factor).value_or(Linear::kInfinity)) <=
                       kMaxMovedZeroPoint;
    if (moves) bias = bias - real(zero_point) * factor;
    const Expr term =
        (moves || zero_point == 0 ? integer : integer - real(zero_point)) * stored(factor);
    sum = sum ? sum + term : term;
  }
  const Expr clipped = apply(Op::Min, apply(Op::Max, sum + stored(bias), real(form->low - odd)),
                             real(form->high - odd));
  return as_byte(node->dtype, apply(Op::Round, clipped), odd != 0);
}

}  // namespace

Graph fold_requantization(const Graph& graph) {
  return rewrite(graph, [](const Tensor& tensor, const Tensor&) {
    if (!tensor->body) return tensor;
    return with_body(
        tensor, rewrite(tensor->body, [&](const Expr& node) { return fold(node, tensor->name); }));
  });
}

}  // namespace plait
