#include "quantized/linear_form.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/constant_operands.h"
#include "quantized/value_range.h"

namespace plait {
namespace {

constexpr size_t kMaxTerms = 4;
// An expression may share its nodes without limit.
constexpr int kMaxNodes = 64;
// Dividing the constants by less could overflow.
constexpr double kLeastScale = 0x1p-60;

// `op` is Mul or Div.
std::optional<Linear> scaled(Linear form, Op op, const Expr& factor) {
  if (!form.is_plain() || (op == Op::Div && factor->kind == ExprKind::Literal)) {
    const double value = finite_value(factor).value_or(0);
    if (value < kLeastScale || form.is_rounded) return std::nullopt;
    form.low *= op == Op::Mul ? value : 1 / value;
    form.high *= op == Op::Mul ? value : 1 / value;
  }
  for (Addend& term : form.terms) term.factor = apply(op, term.factor, factor);
  if (form.bias != real(0)) form.bias = apply(op, form.bias, factor);
  return form;
}

std::optional<Linear> negated(const std::optional<Linear>& form) {
  return form ? scaled(*form, Op::Mul, real(-1)) : std::nullopt;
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

std::optional<Linear> sum_of(Linear left, const Linear& right) {
  if (!left.is_plain() || !right.is_plain()) return std::nullopt;
  left.terms.insert(left.terms.end(), right.terms.begin(), right.terms.end());
  left.bias = left.bias + right.bias;
  return left.terms.size() <= kMaxTerms ? std::optional(left) : std::nullopt;
}

std::optional<Linear> product_of(const Linear& left, const Linear& right) {
  if (!left.is_product() || !right.is_product()) return std::nullopt;
  const auto& [a, a_factor] = left.terms[0];
  const auto& [b, b_factor] = right.terms[0];
  if (a->dtype != DType::Int32 || b->dtype != DType::Int32 ||
      !(value_range(a) * value_range(b)).fits(DType::Int32))
    return std::nullopt;
  return Linear{.terms = {{a * b, a_factor * b_factor}}};
}

std::optional<Linear> linearize(const Expr& expr, int& budget) {
  if (--budget < 0 || expr->dtype != DType::Float32) return std::nullopt;
  if (expr->kind == ExprKind::Cast && is_integer(expr->operands[0]->dtype))
    return Linear{.terms = {{expr->operands[0]}}};
  if (expr->kind != ExprKind::Apply) return std::nullopt;
  const Op op = expr->op;
  if (const auto split = is_unary(op) ? std::nullopt : split_constant(expr, op)) {
    const bool is_on_left = split->varying == expr->operands[0];
    if (op == Op::Div && !is_on_left) return std::nullopt;
    std::optional<Linear> form = linearize(split->varying, budget);
    if (op == Op::Sub && !is_on_left) form = negated(form);
    const Expr operand = op == Op::Sub && is_on_left ? -split->constant : split->constant;
    return form ? with_constant(std::move(*form), op == Op::Sub ? Op::Add : op, operand) : form;
  }
  std::optional<Linear> form = linearize(expr->operands[0], budget);
  if (!form || op == Op::Neg) return negated(form);
  if (op == Op::Round) return std::exchange(form->is_rounded, true) ? std::nullopt : form;
  if (op != Op::Add && op != Op::Sub && op != Op::Mul) return std::nullopt;
  std::optional<Linear> other = linearize(expr->operands[1], budget);
  if (op == Op::Sub) other = negated(other);
  if (!other) return std::nullopt;
  return op == Op::Mul ? product_of(*form, *other) : sum_of(std::move(*form), *other);
}

}  // namespace

bool Linear::is_quantized_to(DType type) const {
  return is_rounded && ValueRange{std::round(low), std::round(high)}.fits(type);
}

std::optional<Linear> linearize(const Expr& expr) {
  int budget = kMaxNodes;
  return linearize(expr, budget);
}

bool is_quantization(Expr expr) {
  while (is_apply(expr, Op::Min) || is_apply(expr, Op::Max) || is_apply(expr, Op::Add)) {
    expr = expr->operands[expr->operands[0]->kind == ExprKind::Literal ? 1 : 0];
  }
  return is_apply(expr, Op::Round) && is_apply(expr->operands[0], Op::Div);
}

std::optional<double> finite_value(const Expr& expr) {
  if (expr->kind != ExprKind::Literal || !std::isfinite(expr->value.as_float())) return {};
  return expr->value.as_float();
}

}  // namespace plait
