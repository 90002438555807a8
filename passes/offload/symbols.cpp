#include "offload/symbols.h"

#include <algorithm>
#include <regex>

#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/text.h"

namespace plait::accelerator {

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

bool uses_axis(const Operand& operand, size_t axis) {
  return std::ranges::any_of(operand.subscripts, [&](const Subscript& subscript) {
    return subscript.axis == axis || subscript.tap == axis;
  });
}

bool is_row_major(const Operand& operand) {
  return operand.layout.size() == operand.shape.size() &&
         std::ranges::is_sorted(operand.layout, {}, &Digit::axis) &&
         std::ranges::all_of(operand.layout,
                             [](const Digit& digit) { return digit.multiple == 1; });
}

Expr without_zero_products(const Expr& expr) {
  return rewrite(expr, [](const Expr& node) {
    const Expr zero = literal(node->dtype, 0);
    const auto is_zero = [&](const Expr& factor) { return is_same_number(factor, zero); };
    return is_apply(node, Op::Mul) && std::ranges::any_of(node->operands, is_zero) ? zero : node;
  });
}

bool is_same_number(const Expr& left, const Expr& right) {
  if (left->kind != ExprKind::Literal || right->kind != ExprKind::Literal) return false;
  return left == right || (left->dtype == right->dtype && is_float(left->dtype) &&
                           left->value.as_float() == right->value.as_float());
}

}  // namespace plait::accelerator
