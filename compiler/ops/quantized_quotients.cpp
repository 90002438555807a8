// Division and the reciprocal square root of bytes. Newton's method runs while loading, for each
// value of the divisor.
#include <algorithm>
#include <bit>

#include "quantized_fixed_point.h"

namespace plait::ops::quantized {
namespace {

constexpr int kRootBits = 20;

int bit_width(int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(value)));
}

/// `function` of a number from 0 to 255.
Expr by_table(const char* name, DType dtype, const Expr& position, int64_t (*function)(int64_t)) {
  std::vector<int64_t> values(kValues);
  for (int64_t value = 0; value < kValues; ++value) values[value] = function(value);
  return cast(DType::Int32, look_up(table(name, dtype, values), position));
}

/// 2^exponent_of(divisor) / divisor in Q0.
int64_t inverse_of(int64_t divisor) {
  if (divisor == 0) return INT32_MAX;
  return reciprocal_of_twice(int32(divisor << (31 - bit_width(divisor))))->value.as_int();
}

/// For 0, one so low that every quotient saturates.
int64_t exponent_of(int64_t divisor) { return divisor == 0 ? INT8_MIN : bit_width(divisor) - 1; }

/// 2^20 / sqrt(value), by five steps in Q3 on the value moved into [1/4, 1).
int64_t reciprocal_root(int64_t value) {
  if (value == 1) return int64_t{1} << kRootBits;
  const auto q3 = [](double real) { return q0(real / 8); };
  const int pairs = ((31 - bit_width(value)) / 2) - 1;
  const Expr half = int32(value << (2 * pairs) >> 2);
  Expr x = q3(1);
  for (int step = 0; step < 5; ++step) {
    const Expr cube = shifted_left(times(times(x, x), x), 6);
    x = shifted_left(times(q3(1.5), x) - times(half, cube), 3);
  }
  const int64_t root = times(x, q0(std::sqrt(0.5)))->value.as_int();
  return Multiplier{root, kRootBits + pairs - 11}.times(1);
}

}  // namespace

Tensor divide(const Operand& left, const Operand& right, double multiplier, const Result& result) {
  const Tag tag = table_tag("divide");
  for (const Operand* operand : {&left, &right}) {
    check_bytes(tag.op, operand->values->dtype);
    centred_range(tag.op, *operand);
  }
  const Multiplier by = Multiplier::nearest(tag.op, multiplier);
  return broadcast(tag, {left.values, right.values}, [&](const auto& x) {
    const Expr a = centred(x[0], left.zero_point);
    const Expr b = centred(x[1], right.zero_point);
    const Expr dividend = select(less(b, int32(0)), -a, a);
    const Expr divisor = apply(Op::Abs, b);
    const Expr headroom =
        by_table("headroom", DType::Int8, apply(Op::Xor, dividend, shifted_right(dividend, 31)),
                 [](int64_t value) -> int64_t { return 31 - bit_width(value); });
    const Expr quotient = times(left_shift(dividend, headroom),
                                by_table("inverse", DType::Int32, divisor, inverse_of));
    const Expr scaled = times(quotient, int32(by.fraction));
    const Expr bits =
        plus(by_table("exponent", DType::Int8, divisor, exponent_of) + headroom, -by.exponent);
    // With a shift of one or less, it is far out of range anyway.
    const Expr magnitude = rounding_shift(apply(Op::Abs, scaled), maximum(bits, int32(1)));
    const Expr steps = select(less(scaled, int32(0)), -magnitude, magnitude);
    return saturate(plus(steps, result.zero_point), result);
  });
}

Tensor rsqrt(const Operand& x, double multiplier, const Result& result) {
  const Tag tag = table_tag("rsqrt");
  Multiplier by = Multiplier::nearest(tag.op, multiplier);
  by.exponent -= kRootBits;
  return map_bytes(tag, x, [&](int64_t value) {
    if (value <= 0) return result.range.max;
    return std::clamp(by.times(reciprocal_root(value)) + result.zero_point, result.range.min,
                      result.range.max);
  });
}

}  // namespace plait::ops::quantized
