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

Expr real(double value) { return literal(DType::Float32, value); }

// clip(sum of terms + bias, low, high)
struct Linear {
  std::vector<Operands> terms;
  Expr bias = real(0);
  double low = -kInfinity, high = kInfinity;
  bool is_rounded = false;

  bool is_plain() const { return low == -kInfinity && high == kInfinity && !is_rounded; }
};

std::optional<double> finite_value(const Expr& expr) {
  if (expr->kind != ExprKind::Literal || !std::isfinite(expr->value.as_float())) return {};
  return expr->value.as_float();
}

// `op` is Mul or Div.
std::optional<Linear> scaled(Linear form, Op op, const Expr& factor) {
  if (!form.is_plain()) {
    const double value = finite_value(factor).value_or(0);
    if (value <= 0 || form.is_rounded) return std::nullopt;
    form.low *= op == Op::Mul ? value : 1 / value;
    form.high *= op == Op::Mul ? value : 1 / value;
  }
  for (Operands& term : form.terms) term.constant = apply(op, term.constant, factor);
  form.bias = apply(op, form.bias, factor);
  return form;
}

// Only whole numbers pass through a rounding unchanged.
std::optional<Linear> with_constant(Linear form, Op op, const Expr& operand) {
  if (op == Op::Mul || op == Op::Div) return scaled(std::move(form), op, operand);
  const std::optional<double> value = finite_value(operand);
  if (op == Op::Add) form.bias = form.bias + operand;
  if (op == Op::Add && form.is_plain()) return form;
  if (!value || (form.is_rounded && *value != std::round(*value))) return std::nullopt;
  for (double* bound : {&form.low, &form.high}) {
    if (op == Op::Add) *bound += *value;
    if (op == Op::Min) *bound = std::min(*bound, *value);
    if (op == Op::Max) *bound = std::max(*bound, *value);
  }
  return op == Op::Add || op == Op::Min || op == Op::Max ? std::optional(form) : std::nullopt;
}

// Whether `expr` is what `fold` makes: a byte that only stores a whole number that fits it.
bool is_requantized(const Expr& expr) {
  if (expr->kind != ExprKind::Cast || !is_apply(expr->operands[0], Op::Round)) return false;
  Expr bounded = expr->operands[0]->operands[0];
  for (const Op op : {Op::Min, Op::Max}) {
    if (!is_apply(bounded, op)) return false;
    const Expr& bound = bounded->operands[1];
    if (cast(DType::Float32, cast(expr->dtype, bound)) != bound) return false;
    bounded = Expr(bounded->operands[0]);
  }
  return true;
}

// A byte's zero point joins the bias, and a byte that was just rounded need not be made.
Linear linearize_integer(const Expr& integer) {
  const std::optional<ShiftedInput> input = match_shifted_input(integer);
  if (!input || !input->conditions.empty() || byte_size(input->element->dtype) != 1) {
    return {.terms = {{cast(DType::Float32, integer), real(1)}}};
  }
  const Expr& byte = input->element;
  const Expr value =
      is_requantized(byte) ? byte->operands[0] : cast(DType::Float32, cast(DType::Int32, byte));
  return {.terms = {{value, real(1)}}, .bias = -cast(DType::Float32, input->zero_point)};
}

// Each node costs one of `budget`, since an expression may share them without limit.
std::optional<Linear> linearize(const Expr& expr, int& budget) {
  if (--budget < 0 || expr->dtype != DType::Float32) return std::nullopt;
  if (expr->kind == ExprKind::Cast && is_integer(expr->operands[0]->dtype)) {
    return linearize_integer(expr->operands[0]);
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
  if (!form || form->terms.size() > kMaxTerms || std::isinf(form->low - form->high)) return node;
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
  Expr sum = stored(form->bias);
  for (const auto& [integer, factor] : form->terms) sum = integer * stored(factor) + sum;
  const Expr clipped = apply(Op::Min, apply(Op::Max, sum, real(form->low)), real(form->high));
  return cast(node->dtype, apply(Op::Round, clipped));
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
