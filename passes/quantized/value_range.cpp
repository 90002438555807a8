#include "quantized/value_range.h"

#include <cmath>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "graph/filters.h"

namespace plait {
namespace {

constexpr int kMaxNodes = 128;

ValueRange hull(ValueRange left, ValueRange right) {
  return {std::min(left.min, right.min), std::max(left.max, right.max)};
}

ValueRange range_of(const Array& array) {
  if (byte_size(array.dtype) == 1 || array.size() == 0) return ValueRange::of(array.dtype);
  ValueRange range{array.get(0).as_float(), array.get(0).as_float()};
  for (int64_t i = 1; i < array.size(); ++i) {
    const double value = array.get(i).as_float();
    range = hull(range, {value, value});
  }
  return range;
}

// The greatest sum of one filter's magnitudes, which is far less than its type allows.
std::optional<double> greatest_norm(Expr weights, const std::vector<Var>& axes) {
  const DType wide = weights->dtype;
  if (weights->kind == ExprKind::Cast) weights = Expr(weights->operands[0]);
  if (!is_integer(weights->dtype) || !ValueRange::of(weights->dtype).fits(wide)) return {};
  std::optional<Filters> filters = Filters::of(weights, axes);
  if (!filters) return std::nullopt;
  double greatest = 0;
  for (size_t k = 0; k < filters->size(); ++k) {
    double norm = 0;
    for (const double weight : filters->values(k)) norm += std::abs(weight);
    greatest = std::max(greatest, norm);
  }
  return greatest;
}

class Bounder {
 public:
  ValueRange bound(const Expr& expr) {
    const ValueRange whole = ValueRange::of(expr->dtype);
    if (--budget_ < 0) return whole;
    const ValueRange range = unwrapped(expr).value_or(whole);
    return range.fits(expr->dtype) ? range : whole;
  }

  ValueRange bound_sum(const std::vector<Var>& axes, const Expr& term) {
    const std::optional<Operands> product = split_constant(term, Op::Mul);
    if (const auto norm = product ? greatest_norm(product->constant, axes) : std::nullopt)
      return bound(product->varying) * ValueRange{-*norm, *norm};
    return bound(term) * ValueRange{0, static_cast<double>(element_count(extents_of(axes)))};
  }

 private:
  std::optional<ValueRange> unwrapped(const Expr& expr) {
    const std::vector<Expr>& operands = expr->operands;
    switch (expr->kind) {
      case ExprKind::Literal: return ValueRange{expr->value.as_float(), expr->value.as_float()};
      case ExprKind::Read: return stored(expr->tensor);
      case ExprKind::Cast:
        return is_integer(operands[0]->dtype) ? std::optional(bound(operands[0])) : std::nullopt;
      case ExprKind::Select: return hull(bound(operands[1]), bound(operands[2]));
      case ExprKind::If: return hull(bound(operands[0]), bound(operands[1]));
      case ExprKind::Reduce:
        return expr->op == Op::Add ? std::optional(bound_sum(expr->axes, operands[0]))
                                   : std::nullopt;
      case ExprKind::Apply:
        return is_unary(expr->op) ? std::nullopt
                                  : binary(expr->op, bound(operands[0]), bound(operands[1]));
      default: return std::nullopt;
    }
  }

  std::optional<ValueRange> stored(const Tensor& tensor) {
    if (tensor->kind == TensorKind::Constant) return range_of(tensor->data);
    if (tensor->kind != TensorKind::Compute || byte_size(tensor->dtype) <= 2) return std::nullopt;
    return bound(tensor->body);
  }

  static std::optional<ValueRange> binary(Op op, ValueRange a, ValueRange b) {
    const bool is_count = b.min >= 0 && b.max < 64;
    if (op == Op::Add) return a + b;
    if (op == Op::Sub) return a + ValueRange{-b.max, -b.min};
    if (op == Op::Mul) return a * b;
    if (op == Op::Min) return ValueRange{std::min(a.min, b.min), std::min(a.max, b.max)};
    if (op == Op::Max) return ValueRange{std::max(a.min, b.min), std::max(a.max, b.max)};
    if (op == Op::And && b.min >= 0) return ValueRange{0, b.max};
    if (op == Op::ShiftLeft && is_count) return a * ValueRange{std::exp2(b.min), std::exp2(b.max)};
    if (op != Op::ShiftRight || !is_count) return std::nullopt;
    const ValueRange quotient = a * ValueRange{std::exp2(-b.max), std::exp2(-b.min)};
    return ValueRange{std::floor(quotient.min), std::ceil(quotient.max)};
  }

  int budget_ = kMaxNodes;
};

}  // namespace

ValueRange ValueRange::of(DType type) {
  const double count = std::exp2(8 * byte_size(type));
  return is_signed(type) ? ValueRange{-count / 2, (count / 2) - 1} : ValueRange{0, count - 1};
}

ValueRange operator+(ValueRange left, ValueRange right) {
  return {left.min + right.min, left.max + right.max};
}

ValueRange operator*(ValueRange left, ValueRange right) {
  const auto [least, most] = std::minmax(
      {left.min * right.min, left.min * right.max, left.max * right.min, left.max * right.max});
  return {least, most};
}

ValueRange value_range(const Expr& expr) { return Bounder().bound(expr); }

ValueRange sum_range(const std::vector<Var>& axes, const Expr& term) {
  return Bounder().bound_sum(axes, term);
}

}  // namespace plait
