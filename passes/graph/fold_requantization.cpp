// Merges the constants between integers that are dequantized and their quantized result.
//
//   uint8(clip(round(max(float32(a) * s + b, 0) / t) + z, 0, 255))
//   =>  uint8(round(clip(float32(a) * (s / t) + (b / t + z), z, 255)))
//
// That saves a division for each element. Rounding differs, so a result may move by one step.
#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "graph/inlining.h"
#include "graph/shifted_input.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr size_t kMaxTerms = 4;
// Dividing the constants by less could overflow.
constexpr double kLeastScale = 0x1p-60;
// Terms with greater factors could each overflow where their sum does not, and cancel to NaN.
constexpr double kMostFactor = 0x1p60;
// A larger part of the bias would cancel against its term, and take the low bits with it.
constexpr double kMaxMovedZeroPoint = 1024;

Expr real(double value) { return literal(DType::Float32, value); }

// (integer - zero_point) * factor, all in float32.
struct Addend {
  Expr integer;
  double zero_point = 0;
  Expr factor = real(1);
};

// clip(round(sum of terms + bias) + offset, low, high), perhaps with no rounding.
struct Linear {
  std::vector<Addend> terms;
  Expr bias = real(0);
  double low = -kInfinity, high = kInfinity;
  bool is_rounded = false;
  double offset = 0;

  bool is_plain() const { return low == -kInfinity && high == kInfinity && !is_rounded; }
};

std::optional<double> finite_value(const Expr& expr) {
  if (expr->kind != ExprKind::Literal || !std::isfinite(expr->value.as_float())) return {};
  return expr->value.as_float();
}

// `op` is Mul or Div.
std::optional<Linear> scaled(Linear form, Op op, const Expr& factor) {
  if (!form.is_plain() || op == Op::Div) {
    const double value = finite_value(factor).value_or(0);
    if (value < kLeastScale || form.is_rounded) return std::nullopt;
    form.low *= op == Op::Mul ? value : 1 / value;
    form.high *= op == Op::Mul ? value : 1 / value;
  }
  for (Addend& term : form.terms) term.factor = apply(op, term.factor, factor);
  form.bias = apply(op, form.bias, factor);
  return form;
}

// Only whole numbers pass through a rounding unchanged.
std::optional<Linear> with_constant(Linear form, Op op, const Expr& operand) {
  if (op == Op::Mul || op == Op::Div) return scaled(std::move(form), op, operand);
  const std::optional<double> value = finite_value(operand);
  if (op == Op::Add && !form.is_rounded) form.bias = form.bias + operand;
  if (op == Op::Add && form.is_plain()) return form;
  if (!value || (form.is_rounded && *value != std::round(*value))) return std::nullopt;
  if (op == Op::Add && form.is_rounded) form.offset += *value;
  for (double* bound : {&form.low, &form.high}) {
    if (op == Op::Add) *bound += *value;
    if (op == Op::Min) *bound = std::min(*bound, *value);
    if (op == Op::Max) *bound = std::max(*bound, *value);
  }
  return op == Op::Add || op == Op::Min || op == Op::Max ? std::optional(form) : std::nullopt;
}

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

// A byte that was only just rounded need not be made.
Addend as_addend(const Expr& integer) {
  const std::optional<ShiftedInput> input = match_shifted_input(integer);
  if (!input || !input->conditions.empty() || byte_size(input->element->dtype) != 1 ||
      input->zero_point->kind != ExprKind::Literal) {
    return {cast(DType::Float32, integer)};
  }
  const double zero_point = input->zero_point->value.as_float();
  for (const bool adds_one : {false, true}) {
    const Expr rounded = rounding_under(input->element, adds_one);
    if (rounded) return {rounded, zero_point - (adds_one ? 1 : 0)};
  }
  return {cast(DType::Float32, cast(DType::Int32, input->element)), zero_point};
}

// Each node costs one of `budget`, since an expression may share them without limit.
std::optional<Linear> linearize(const Expr& expr, int& budget) {
  if (--budget < 0 || expr->dtype != DType::Float32) return std::nullopt;
  if (expr->kind == ExprKind::Cast && is_integer(expr->operands[0]->dtype)) {
    return Linear{.terms = {as_addend(expr->operands[0])}};
  }
  if (expr->kind != ExprKind::Apply) return std::nullopt;
  if (const std::optional<Operands> split =
          expr->operands.size() == 2 ? split_constant(expr, expr->op) : std::nullopt) {
    if (expr->op == Op::Div && split->varying != expr->operands[0]) return std::nullopt;
    std::optional<Linear> form = linearize(split->varying, budget);
    return form ? with_constant(std::move(*form), expr->op, split->constant) : std::nullopt;
  }
  if (expr->op != Op::Round && expr->op != Op::Add) return std::nullopt;
  std::optional<Linear> form = linearize(expr->operands[0], budget);
  if (!form) return std::nullopt;
  if (expr->op == Op::Round) {
    if (std::exchange(form->is_rounded, true)) return std::nullopt;
    return form;
  }
  const std::optional<Linear> other = linearize(expr->operands[1], budget);
  if (!other || !form->is_plain() || !other->is_plain()) return std::nullopt;
  form->terms.insert(form->terms.end(), other->terms.begin(), other->terms.end());
  form->bias = form->bias + other->bias;
  return form;
}

// Quantization divides by a scale just before it rounds.
bool is_quantization(Expr expr) {
  while (is_apply(expr, Op::Min) || is_apply(expr, Op::Max) || is_apply(expr, Op::Add)) {
    expr = expr->operands[expr->operands[0]->kind == ExprKind::Literal ? 1 : 0];
  }
  return is_apply(expr, Op::Round) && is_apply(expr->operands[0], Op::Div);
}

Expr fold(const Expr& node, const std::string& name) {
  if (node->kind != ExprKind::Cast || !is_integer(node->dtype) || byte_size(node->dtype) != 1 ||
      !is_quantization(node->operands[0])) {
    return node;
  }
  int budget = 64;
  const std::optional<Linear> form = linearize(node->operands[0], budget);
  if (!form || form->terms.size() > kMaxTerms) return node;
  const auto fits = [&](double bound) {
    return std::abs(Scalar::from_float(node->dtype, bound).as_float() - bound) < 0.5;
  };
  if (!fits(form->low) || !fits(form->high)) return node;
  const auto is_moderate = [](const Expr& value) { return magnitude_bound(value) <= kMostFactor; };
  if (!is_moderate(form->bias) || !std::ranges::all_of(form->terms, is_moderate, &Addend::factor))
    return node;
  // A constant under a condition may be in bounds only there.
  const auto stored = [&](const Expr& value) {
    const auto is_whole = [](const Expr& element) {
      for (size_t i = 0; i < element->indices.size(); ++i) {
        const Interval range = element->indices[i].range();
        if (range.min < 0 || range.max >= element->tensor->shape[i]) return false;
      }
      return true;
    };
    return std::ranges::all_of(find_all(value, ExprKind::Read), is_whole)
               ? tabulate(name, value->vars, value)
               : value;
  };
  const double odd = std::abs(std::fmod(form->offset, 2));
  Expr bias = form->bias + real(form->offset - odd);
  Expr sum;
  for (const auto& [integer, zero_point, factor] : form->terms) {
    const bool moves =
        std::abs(zero_point * finite_value(factor).value_or(kInfinity)) <= kMaxMovedZeroPoint;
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
