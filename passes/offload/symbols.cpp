#include "offload/symbols.h"

#include <algorithm>
#include <cmath>
#include <regex>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/constant_operands.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/text.h"
#include "plait/ops/rescale.h"

namespace plait::accelerator {
namespace {

constexpr int64_t kSoftmaxMark = 0x50F7A3C5;

// No value of `expr` is further from zero. It is infinite or NaN if nothing is known.
double magnitude_of(const Expr& expr) {
  if (!is_float(expr->dtype)) return std::ldexp(1, 8 * byte_size(expr->dtype));
  double most = HUGE_VAL;
  if (expr->kind == ExprKind::Literal) {
    most = std::abs(expr->value.as_float());
  } else if (const Array* table = table_of(expr)) {
    most = 0;
    for (int64_t i = 0, size = table->size(); i < size && !std::isnan(most); ++i) {
      most = std::max(std::abs(table->get(i).as_float()), most);
    }
  } else if (expr->kind == ExprKind::Cast || is_apply(expr, Op::Neg)) {
    most = magnitude_of(expr->operands[0]);
  } else if (is_apply(expr, Op::Add) || is_apply(expr, Op::Sub)) {
    most = magnitude_of(expr->operands[0]) + magnitude_of(expr->operands[1]);
  } else if (is_apply(expr, Op::Mul)) {
    most = magnitude_of(expr->operands[0]) * magnitude_of(expr->operands[1]);
  }
  return Scalar::from_float(expr->dtype, most).as_float();
}

}  // namespace

Var symbol(std::string name) { return {std::move(name), int64_t{1} << 31}; }

Expr requantize(const Expr& value, const Expr& multiplier, const Expr& shift) {
  for (const Expr& operand : {value, multiplier, shift}) {
    if (operand->dtype == DType::Int32) continue;
    fail(ErrorKind::Type, "requantize: received {}, expected int32", name_of(operand->dtype));
  }
  const auto wide = [](const Expr& narrow) { return cast(DType::Int64, narrow); };
  const auto number = [](int64_t n) { return literal(Scalar::from_int(DType::Int64, n)); };
  const Expr zero = literal(DType::Int32, 0);
  const Expr product =
      wide(apply(Op::ShiftLeft, value, apply(Op::Max, shift, zero))) * wide(multiplier);
  const Expr high = apply(Op::ShiftRight, product + number(1 << 30), number(31));
  // The second rounding takes halves away from zero.
  const Expr right = wide(apply(Op::Max, -shift, zero));
  const Expr half = apply(Op::ShiftRight, apply(Op::ShiftLeft, number(1), right), number(1));
  const Expr lean = apply(Op::And, apply(Op::Less, high, number(0)), apply(Op::Less, shift, zero));
  return cast(DType::Int32, apply(Op::ShiftRight, high + half - wide(lean), right));
}

Expr softmax_stand_in(const Expr& element, const Var& axis, const Expr& multiplier,
                      const Expr& shift) {
  if (element->dtype != DType::Int8)
    fail(ErrorKind::Type, "quantized_softmax: received {}, expected int8", name_of(element->dtype));
  const Expr row =
      reduce(Op::Add, {axis},
             apply(Op::Xor, cast(DType::Int32, element), ops::quantized::int32(kSoftmaxMark)));
  return cast(DType::Int8, apply(Op::Xor, apply(Op::Xor, row, multiplier), shift));
}

Expr look_up(const Tensor& table, const Expr& byte) {
  if (byte->dtype != DType::Int8 && byte->dtype != DType::UInt8)
    fail(ErrorKind::Type, "table '{}': received {}, expected int8 or uint8", table->name,
         name_of(byte->dtype));
  return ops::quantized::look_up(table, byte);
}

Expr value_of(const Index& subscript) {
  return subscript.is_checked() ? Expr(subscript.terms()[0].atom->value) : index_value(subscript);
}

std::string spell(const Expr& expr) {
  // The IR's text marks indices and the types of literals, and gives a scalar empty brackets.
  static const std::regex kMarks(R"(\bindex\((\w+)\)|\bu?int\d+\((-?\d+)\)|\bindex(?=\()|\[\])");
  return std::regex_replace(to_string(expr), kMarks, "$1$2");
}

int count_uses(const Primitive& primitive, const Var& size) {
  int count = 0;
  const auto add = [&](const Expr& expr) { count += expr && depends_on(expr, size) ? 1 : 0; };
  for (const Axis& axis : primitive.axes) add(axis.extent);
  for (const Operand& operand : primitive.operands) {
    for (size_t i = 0; i < operand.subscripts.size(); ++i) {
      const Subscript& window = operand.subscripts[i];
      if (window.plain) continue;
      for (const Expr& field : {operand.shape[i], window.stride, window.dilation, window.offset}) {
        add(field);
      }
    }
  }
  return count;
}

bool is_softmax(const Primitive& primitive) {
  return holds(primitive.result().body, ops::quantized::int32(kSoftmaxMark));
}

bool has_window(const Primitive& primitive) {
  for (size_t axis = 0; axis < primitive.axes.size(); ++axis) {
    if (primitive.is_in_window(axis)) return true;
  }
  return false;
}

bool has_convolution(const Accelerator& accelerator) {
  return std::ranges::any_of(accelerator.primitives, [](const Primitive& primitive) {
    const Expr sum = find_reduction(primitive.result().body);
    return sum && is_contraction(sum) && has_window(primitive);
  });
}

std::optional<int64_t> zero_point_for(const Expr& weights, DType type) {
  const Expr& source = weights->kind == ExprKind::Cast ? weights->operands[0] : weights;
  if (weights->dtype != DType::Int32 || !is_integer(type) || byte_size(type) != 1 ||
      !source->tensor || !table_of(source))
    return std::nullopt;
  const std::optional<Interval> range = range_of_weights(source);
  if (!range || range->max - range->min > UINT8_MAX) return std::nullopt;
  const int64_t least = is_signed(type) ? INT8_MIN : 0;
  return std::clamp<int64_t>(0, least - range->min, least + UINT8_MAX - range->max);
}

bool uses_axis(const Operand& operand, size_t axis) {
  return std::ranges::any_of(operand.subscripts, [&](const Subscript& subscript) {
    return subscript.axis == axis || subscript.tap == axis;
  });
}

const Array* table_of(const Expr& expr) {
  if (!is_constant(expr) || (!expr->tensor && !expr->buffer)) return nullptr;
  return expr->tensor ? &expr->tensor->data : &expr->buffer->data;
}

bool all_values(const Array& table, const std::function<bool(Scalar)>& holds) {
  for (int64_t i = 0, size = table.size(); i < size; ++i) {
    if (!holds(table.get(i))) return false;
  }
  return table.size() > 0;
}

Expr without_zero_products(const Expr& expr) {
  return rewrite(expr, [](const Expr& node) {
    const Expr zero = literal(node->dtype, 0);
    const auto is_zero = [&](const Expr& factor) { return is_same_number(factor, zero); };
    const auto is_finite = [](const Expr& factor) {
      return !is_float(factor->dtype) || std::isfinite(magnitude_of(factor));
    };
    const bool vanishes = is_apply(node, Op::Mul) && std::ranges::any_of(node->operands, is_zero) &&
                          std::ranges::all_of(node->operands, is_finite);
    return vanishes ? zero : node;
  });
}

bool is_same_number(const Expr& left, const Expr& right) {
  if (left->kind != ExprKind::Literal || right->kind != ExprKind::Literal) return false;
  return left == right || (left->dtype == right->dtype && is_float(left->dtype) &&
                           left->value.as_float() == right->value.as_float());
}

}  // namespace plait::accelerator
