// The fixed-point arithmetic of gemmlowp, which TFLite uses. "Qn" is an int32 with n integer bits.
// On literals these expressions fold, which is how tables are made.
#pragma once

#include <cmath>

#include "quantized_rescale.h"

namespace plait::ops::quantized {

inline Expr q0(double real) { return int32(std::llround(std::ldexp(real, 31))); }
inline Expr q2(double real) { return q0(real / 4); }
inline Expr shifted_left(const Expr& value, int bits) { return left_shift(value, int32(bits)); }
inline Expr shifted_right(const Expr& value, int bits) { return right_shift(value, int32(bits)); }

/// Qm times Qn gives Q(m + n).
inline Expr times(const Expr& left, const Expr& right) {
  const Expr product = cast(DType::Int64, left) * cast(DType::Int64, right);
  return cast(DType::Int32,
              right_shift(product + literal(DType::Int64, 1 << 30), literal(DType::Int64, 31)));
}

/// By one bit or more. Halves go up.
inline Expr rounding_shift(const Expr& value, const Expr& bits) {
  return shifted_right(right_shift(value, bits - int32(1)) + int32(1), 1);
}

/// 1 / half in Q2, for `half` in [1/2, 1), by three steps of Newton's method.
inline Expr reciprocal_of(const Expr& half) {
  Expr x = q2(48.0 / 17) + times(half, q2(-32.0 / 17));
  for (int step = 0; step < 3; ++step) x = x + shifted_left(times(x, q2(1) - times(half, x)), 2);
  return x;
}

/// 1 / (2 * half) in Q0.
inline Expr reciprocal_of_twice(const Expr& half) {
  const Expr x = reciprocal_of(half);
  return select(less(x, q2(2)), shifted_left(x, 1), int32(INT32_MAX));
}

/// A function of a byte, as a table. `function` takes the byte less its zero point.
inline Tensor map_bytes(const Tag& tag, const Operand& x,
                        const std::function<int64_t(int64_t)>& function) {
  check_bytes(tag.op, x.values->dtype);
  const Interval centred = centred_range(tag.op, x);
  std::vector<int64_t> values(kValues);
  for (int64_t value = centred.min; value <= centred.max; ++value) {
    values[static_cast<uint8_t>(value + x.zero_point)] = function(value);
  }
  const Tensor results = table(tag.op, x.values->dtype, values);
  return broadcast(tag, {x.values}, [&](const auto& at) { return look_up(results, at[0]); });
}

/// The attribute tells `delegate` that the body is not worth taking apart.
inline Tag table_tag(std::string op) { return {std::move(op), {{"table", {1}}}}; }

}  // namespace plait::ops::quantized
