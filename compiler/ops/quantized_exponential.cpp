// Softmax and the logistic function, on the fixed-point exp and reciprocal of gemmlowp, which
// TFLite uses. "Qn" is an int32 with n integer bits. An operand has only 256 values, so exp is a
// table, made by letting these expressions fold on literals.
#include <algorithm>
#include <bit>
#include <cmath>

#include "quantized_rescale.h"

namespace plait::ops::quantized {
namespace {

constexpr int kValues = 256;

Expr q0(double real) { return int32(std::llround(std::ldexp(real, 31))); }
Expr q2(double real) { return q0(real / 4); }
Expr shifted_left(const Expr& value, int bits) { return left_shift(value, int32(bits)); }
Expr shifted_right(const Expr& value, int bits) { return right_shift(value, int32(bits)); }

/// Qm times Qn gives Q(m + n).
Expr times(const Expr& left, const Expr& right) {
  const Expr product = cast(DType::Int64, left) * cast(DType::Int64, right);
  return cast(DType::Int32,
              right_shift(product + literal(DType::Int64, 1 << 30), literal(DType::Int64, 31)));
}

/// Of a value that is not negative, by one bit or more.
Expr rounding_shift(const Expr& value, const Expr& bits) {
  return shifted_right(right_shift(value, bits - int32(1)) + int32(1), 1);
}

/// exp(x) in Q0, for x <= 0 with `integer_bits`: a Taylor series about -1/8 for the part of x
/// within a quarter of zero, times a constant for each higher bit.
Expr exp_of_negative(int64_t x, int integer_bits) {
  if (x == 0) return int32(INT32_MAX);
  const int64_t quarter = int64_t{1} << (29 - integer_bits);
  const int64_t near = floor_mod(x, quarter) - quarter;
  const Expr d = int32(near << integer_bits) + q0(1.0 / 8);
  const Expr d2 = times(d, d);
  const Expr cubic = rounding_shift(times(d2, d2), int32(2)) + times(d2, d);
  const Expr series = d + rounding_shift(times(cubic, q0(1.0 / 3)) + d2, int32(1));
  const Expr centre = q0(std::exp(-1.0 / 8));
  Expr result = centre + times(centre, series);
  for (int bit = 0; bit < integer_bits + 2; ++bit) {
    if (((near - x) & (quarter << bit)) == 0) continue;
    result = times(result, q0(std::exp(-std::ldexp(0.25, bit))));
  }
  return result;
}

/// 1 / (2 * half) in Q0, for `half` in [1/2, 1), by three steps of Newton's method.
Expr reciprocal_of_twice(const Expr& half) {
  Expr x = q2(48.0 / 17) + times(half, q2(-32.0 / 17));
  for (int step = 0; step < 3; ++step) x = x + shifted_left(times(x, q2(1) - times(half, x)), 2);
  return select(less(x, q2(2)), shifted_left(x, 1), int32(INT32_MAX));
}

/// The operand in Qn is `multiplier.times(operand)`, up to `radius`, where it would overflow.
struct FixedInput {
  FixedInput(std::string_view op, double scale, int integer_bits)
      : multiplier(Multiplier::nearest(
            op, std::min(std::ldexp(scale, 31 - integer_bits), double{INT32_MAX}))),
        radius((((int64_t{1} << integer_bits) - 1) << (31 - integer_bits)) >>
               multiplier.left_shift()) {}

  Multiplier multiplier;
  int64_t radius;
};

/// The cast shows a generator that the position is in range.
Expr look_up(const Tensor& table, const Expr& position) {
  return read(table, {to_index(cast(DType::UInt8, position), kValues)});
}

/// exp(-distance) in Q0, for each distance below a row's greatest value.
Tensor exp_table(std::string_view op, double scale) {
  constexpr int kIntegerBits = 5;
  const FixedInput input(op, scale, kIntegerBits);
  std::vector<int64_t> values(kValues);
  for (int64_t distance = 0; distance < kValues && distance <= input.radius; ++distance) {
    values[static_cast<size_t>(distance)] =
        exp_of_negative(input.multiplier.times(-distance), kIntegerBits)->value.as_int();
  }
  return table("exp", DType::Int32, values);
}

/// In 256ths.
int64_t logistic_of(int64_t value, const FixedInput& input, int integer_bits) {
  if (std::abs(value) >= input.radius) return value > 0 ? kValues : 0;
  const int64_t x = input.multiplier.times(value);
  if (x == 0) return kValues / 2;
  const Expr half = shifted_right(exp_of_negative(-std::abs(x), integer_bits), 1) + q0(0.5);
  const Expr upper = reciprocal_of_twice(half);
  return rounding_shift(x > 0 ? upper : int32(INT32_MAX) - upper, int32(23))->value.as_int();
}

}  // namespace

Tensor softmax(const Tensor& x, double scale) {
  const Tag tag{"softmax",
                {{"axis", {std::ssize(x->shape) - 1}}, {"scale", {std::bit_cast<int64_t>(scale)}}}};
  const Interval range = range_of(tag.op, x->dtype);
  const std::vector<bool> last = axis_mask(tag.op, std::vector<int64_t>{-1}, rank_of(x));
  const auto row = [](const Indices& at) { return Indices(at.begin(), at.end() - 1); };
  const auto element = [&](const Indices& at) { return cast(DType::Int32, read(x, at)); };

  const Tensor exps = exp_table(tag.op, scale);
  const Tensor greatest = reduction(tag, Op::Max, x->shape, last, false, element);
  const auto exp_at = [&](const Indices& at) {
    return look_up(exps, read(greatest, row(at)) - element(at));
  };

  // Sums are Q12. From 512 on, every share rounds to 0, so they stop there.
  constexpr int kSumBits = 12;
  constexpr int kMostWholeBits = 9;
  const DType type = x->shape.back() < (1 << kSumBits) ? DType::Int32 : DType::Int64;
  const Tensor sums = reduction(tag, Op::Add, x->shape, last, false, [&](const Indices& at) {
    return cast(type, rounding_shift(exp_at(at), int32(kSumBits)));
  });
  const auto sum_at = [&](const Indices& at) {
    const Expr limit = literal(type, 1 << (31 - kSumBits + kMostWholeBits));
    return cast(DType::Int32, minimum(read(sums, at), limit));
  };
  // floor(log2(sum)), as a loop, which is less code than a search.
  const Var bit("bit", kMostWholeBits);
  const Tensor exponents = define(tag, sums->shape, [&](const Indices& at) {
    const Expr above = cast(DType::Int32, index_value(Index(bit) + (32 - kSumBits)));
    return reduce(Op::Add, {bit}, minimum(right_shift(sum_at(at), above), int32(1)));
  });
  const Tensor reciprocals = define(tag, sums->shape, [&](const Indices& at) {
    return reciprocal_of_twice(left_shift(sum_at(at), int32(kSumBits - 1) - read(exponents, at)));
  });
  return define(tag, x->shape, [&](const Indices& at) {
    const Expr share = times(read(reciprocals, row(at)), exp_at(at));
    const Expr steps = rounding_shift(share, read(exponents, row(at)) + int32(23));
    return cast(x->dtype, minimum(plus(steps, range.min), int32(range.max)));
  });
}

Tensor logistic(const Operand& x, double scale) {
  constexpr int kIntegerBits = 4;
  const Tag tag{"sigmoid"};
  const Interval centred = centred_range(tag.op, x);
  const int64_t least = centred.min + x.zero_point;
  const FixedInput input(tag.op, scale, kIntegerBits);
  std::vector<int64_t> values(kValues);
  for (int64_t value = centred.min; value <= centred.max; ++value) {
    values[static_cast<uint8_t>(value + x.zero_point)] =
        least + std::min<int64_t>(logistic_of(value, input, kIntegerBits), kValues - 1);
  }
  const Tensor results = table("logistic", x.values->dtype, values);
  return broadcast(tag, {x.values}, [&](const auto& at) { return look_up(results, at[0]); });
}

}  // namespace plait::ops::quantized
