#include "plait/ops/elementwise.h"

#include <algorithm>
#include <array>

#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

using Operands = std::span<const Expr>;

Expr truth(const Expr& x) { return cast(DType::Bool, x); }

template <Op op>
Expr primitive(Operands x) {
  return is_unary(op) ? apply(op, x[0]) : apply(op, x[0], x[1]);
}

template <Op op>
Expr swapped(Operands x) {
  return apply(op, x[1], x[0]);
}

template <Op op>
Expr logical(Operands x) {
  return apply(op, truth(x[0]), truth(x[1]));
}

template <Op op>
Expr to_whole(Operands x) {
  return is_float(x[0]->dtype) ? apply(op, x[0]) : x[0];
}

/// By squaring, one step for each bit of the exponent. A literal exponent folds the steps away.
Expr integer_power(const Expr& base, const Expr& exponent) {
  const Expr one = like(base, 1);
  Expr result = one;
  Expr square = base;
  for (int bit = 0; bit < 8 * byte_size(base->dtype); ++bit) {
    const Expr is_set = truth(bitwise_and(right_shift(exponent, like(base, bit)), one));
    result = select(is_set, result == one ? square : result * square, result);
    square = square * square;
  }
  if (is_unsigned(base->dtype)) return result;
  // A negative exponent gives a fraction, which truncates to 0, unless the base is 1 or -1.
  const Expr zero = like(base, 0);
  return select(less(exponent, zero), select(equal(abs(base), one), result, zero), result);
}

Expr any_power(Operands x) {
  if (is_integer(x[0]->dtype)) return integer_power(x[0], x[1]);
  return x[1] == like(x[1], 2) ? x[0] * x[0] : apply(Op::Pow, x[0], x[1]);
}

/// Even a zero has the sign of the divisor.
Expr floor_remainder(Operands x) {
  Expr rest = floor_mod(x[0], x[1]);
  if (!is_float(rest->dtype)) return rest;
  const Expr zero = like(rest, 0);
  return select(equal(rest, zero), select(less(x[1], zero), -zero, zero), rest);
}

Expr sign_of(Operands x) {
  const Expr zero = like(x[0], 0);
  // A NaN is its own sign, and that of -0 is 0.
  const Expr rest =
      is_unsigned(x[0]->dtype) ? x[0] : select(less(x[0], zero), like(x[0], -1), abs(x[0]));
  return select(greater(x[0], zero), like(x[0], 1), rest);
}

}  // namespace

Expr like(const Expr& x, double value) { return literal(x->dtype, value); }

Tensor like(const Tensor& x, double value) { return scalar(Scalar::from_float(x->dtype, value)); }

Expr Elementwise::on(const std::vector<Expr>& operands) const {
  if (operands.size() != arity) {
    fail(ErrorKind::Type, "{}: received {} operands, expected {}", name, operands.size(), arity);
  }
  const DType dtype = operands[0]->dtype;
  for (const Expr& operand : operands) check_same_dtype(name, dtype, operand->dtype);
  check_domain(name, dtype, domain);

  std::vector<Expr> widened;
  widened.reserve(operands.size());
  for (const Expr& operand : operands) widened.push_back(widen(operand));
  const Expr result = definition(widened);
  return is_float(result->dtype) ? cast(dtype, result) : result;
}

Tensor Elementwise::on(const std::vector<Tensor>& operands) const {
  return broadcast({std::string(name)}, operands, [&](const auto& x) { return on(x); });
}

using enum Domain;

constexpr Elementwise add{"add", 2, Numbers, primitive<Op::Add>};
constexpr Elementwise subtract{"subtract", 2, Numbers, primitive<Op::Sub>};
constexpr Elementwise multiply{"multiply", 2, Numbers, primitive<Op::Mul>};
constexpr Elementwise divide{"divide", 2, Floats, primitive<Op::Div>};
constexpr Elementwise power{"power", 2, Numbers, any_power};
constexpr Elementwise minimum{"minimum", 2, Any, primitive<Op::Min>};
constexpr Elementwise maximum{"maximum", 2, Any, primitive<Op::Max>};
constexpr Elementwise floor_divide{"floor_divide", 2, Numbers,
                                   [](Operands x) { return floor_div(x[0], x[1]); }};
constexpr Elementwise remainder{"remainder", 2, Numbers, floor_remainder};
constexpr Elementwise truncate_divide{"truncate_divide", 2, Numbers, primitive<Op::Div>};
constexpr Elementwise fmod{"fmod", 2, Numbers, primitive<Op::Rem>};

constexpr Elementwise equal{"equal", 2, Any, primitive<Op::Equal>};
constexpr Elementwise not_equal{"not_equal", 2, Any,
                                [](Operands x) { return invert(equal(x[0], x[1])); }};
constexpr Elementwise less{"less", 2, Any, primitive<Op::Less>};
constexpr Elementwise less_equal{"less_equal", 2, Any, primitive<Op::LessEqual>};
constexpr Elementwise greater{"greater", 2, Any, swapped<Op::Less>};
constexpr Elementwise greater_equal{"greater_equal", 2, Any, swapped<Op::LessEqual>};

constexpr Elementwise logical_and{"logical_and", 2, Any, logical<Op::And>};
constexpr Elementwise logical_or{"logical_or", 2, Any, logical<Op::Or>};
constexpr Elementwise logical_xor{"logical_xor", 2, Any, logical<Op::Xor>};
constexpr Elementwise logical_not{"logical_not", 1, Any,
                                  [](Operands x) { return invert(truth(x[0])); }};

constexpr Elementwise bitwise_and{"bitwise_and", 2, IntegersAndBool, primitive<Op::And>};
constexpr Elementwise bitwise_or{"bitwise_or", 2, IntegersAndBool, primitive<Op::Or>};
constexpr Elementwise bitwise_xor{"bitwise_xor", 2, IntegersAndBool, primitive<Op::Xor>};
constexpr Elementwise invert{"invert", 1, IntegersAndBool, primitive<Op::Not>};
constexpr Elementwise left_shift{"left_shift", 2, Integers, primitive<Op::ShiftLeft>};
constexpr Elementwise right_shift{"right_shift", 2, Integers, primitive<Op::ShiftRight>};

constexpr Elementwise negative{"negative", 1, Numbers, primitive<Op::Neg>};
constexpr Elementwise abs{"abs", 1, Numbers, primitive<Op::Abs>};
constexpr Elementwise sign{"sign", 1, Numbers, sign_of};
constexpr Elementwise floor{"floor", 1, Numbers, to_whole<Op::Floor>};
constexpr Elementwise ceil{"ceil", 1, Numbers, to_whole<Op::Ceil>};
constexpr Elementwise round{"round", 1, Numbers, to_whole<Op::Round>};
constexpr Elementwise isnan{"isnan", 1, Any, [](Operands x) { return not_equal(x[0], x[0]); }};
constexpr Elementwise relu{"relu", 1, Numbers,
                           [](Operands x) { return maximum(x[0], like(x[0], 0)); }};
constexpr Elementwise clip{"clip", 3, Numbers,
                           [](Operands x) { return minimum(maximum(x[0], x[1]), x[2]); }};

constexpr Elementwise sqrt{"sqrt", 1, Floats, primitive<Op::Sqrt>};
constexpr Elementwise rsqrt{"rsqrt", 1, Floats,
                            [](Operands x) { return like(x[0], 1) / sqrt(x[0]); }};
constexpr Elementwise exp{"exp", 1, Floats, primitive<Op::Exp>};
constexpr Elementwise log{"log", 1, Floats, primitive<Op::Log>};
constexpr Elementwise tanh{"tanh", 1, Floats, primitive<Op::Tanh>};
constexpr Elementwise erf{"erf", 1, Floats, primitive<Op::Erf>};
constexpr Elementwise sin{"sin", 1, Floats, primitive<Op::Sin>};
constexpr Elementwise cos{"cos", 1, Floats, primitive<Op::Cos>};
constexpr Elementwise sigmoid{
    "sigmoid", 1, Floats, [](Operands x) { return like(x[0], 1) / (like(x[0], 1) + exp(-x[0])); }};

const Elementwise& elementwise(std::string_view name) {
  static constexpr std::array kAll{&add,           &subtract,
                                   &multiply,      &divide,
                                   &power,         &minimum,
                                   &maximum,       &floor_divide,
                                   &remainder,     &truncate_divide,
                                   &fmod,          &equal,
                                   &not_equal,     &less,
                                   &less_equal,    &greater,
                                   &greater_equal, &logical_and,
                                   &logical_or,    &logical_xor,
                                   &logical_not,   &bitwise_and,
                                   &bitwise_or,    &bitwise_xor,
                                   &invert,        &left_shift,
                                   &right_shift,   &negative,
                                   &abs,           &sign,
                                   &floor,         &ceil,
                                   &round,         &isnan,
                                   &relu,          &clip,
                                   &sqrt,          &exp,
                                   &log,           &tanh,
                                   &erf,           &sin,
                                   &cos,           &sigmoid,
                                   &log1p,         &expm1,
                                   &softplus,      &tan,
                                   &arcsin,        &arccos,
                                   &arctan,        &sinh,
                                   &cosh,          &arcsinh,
                                   &arccosh,       &arctanh,
                                   &rsqrt,         &gelu,
                                   &gelu_tanh,     &silu,
                                   &mish,          &softsign,
                                   &hard_swish,    &swish,
                                   &leaky_relu,    &thresholded_relu,
                                   &elu,           &celu,
                                   &selu,          &hard_sigmoid,
                                   &shrink,        &affine,
                                   &scaled_tanh};
  const auto* found = std::ranges::find(kAll, name, &Elementwise::name);
  if (found == kAll.end()) fail(ErrorKind::Value, "no element-wise function is named '{}'", name);
  return **found;
}

Expr where(const Expr& condition, const Expr& then, const Expr& otherwise) {
  check_same_dtype("where", then->dtype, otherwise->dtype);
  return select(truth(condition), then, otherwise);
}

Tensor where(const Tensor& condition, const Tensor& then, const Tensor& otherwise) {
  return broadcast({"where"}, {condition, then, otherwise},
                   [](const auto& x) { return where(x[0], x[1], x[2]); });
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x->dtype == dtype) return fresh(x);
  return define({"cast"}, x->dims, [&](const Indices& at) { return cast(dtype, read(x, at)); });
}

}  // namespace plait::ops
