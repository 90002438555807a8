// Softmax, the logistic function and tanh on bytes. An operand has only 256 values, so exp is a
// table.
#include <algorithm>
#include <bit>
#include <cmath>

#include "quantized_fixed_point.h"

namespace plait::ops::quantized {
namespace {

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

constexpr int kDistanceBits = 5;

/// exp(-distance) in Q0, for each distance below a row's greatest value.
Tensor exp_table(const FixedInput& input) {
  std::vector<int64_t> values(kValues);
  for (int64_t distance = 0; distance < kValues && distance <= input.radius; ++distance) {
    values[static_cast<size_t>(distance)] =
        exp_of_negative(input.multiplier.times(-distance), kDistanceBits)->value.as_int();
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

/// In 128ths, as 2 / (1 + exp(-2x)) - 1. Twice x has the same bits, with one more integer bit.
int64_t tanh_of(int64_t value, const FixedInput& input, int integer_bits) {
  const int64_t sign = value > 0 ? 1 : -1;
  if (std::abs(value) >= input.radius) return sign * kValues / 2;
  const int64_t x = input.multiplier.times(value);
  if (x == 0) return 0;
  const Expr half = shifted_right(exp_of_negative(-std::abs(x), integer_bits + 1), 1) + q0(0.5);
  return sign * rounding_shift(reciprocal_of(half) - q2(1), int32(22))->value.as_int();
}

}  // namespace

Tensor softmax(const Tensor& x, double scale, bool gives_int16) {
  const FixedInput input("softmax", scale, kDistanceBits);
  // No runtime has a softmax that widens, so that one has another name.
  const Tag tag{gives_int16 ? "softmax_to_int16" : "softmax",
                {{"axis", {std::ssize(x->dims) - 1}},
                 {"scale", {std::bit_cast<int64_t>(scale)}},
                 {"input_multiplier", {input.multiplier.fraction, input.multiplier.exponent}}}};
  check_bytes(tag.op, x->dtype);
  const DType stored = gives_int16 ? DType::Int16 : x->dtype;
  const int bits = 8 * byte_size(stored);
  const Interval range = range_of(tag.op, stored);
  const std::vector<bool> last = axis_mask(tag.op, std::vector<int64_t>{-1}, rank_of(x));
  const auto row = [](const Indices& at) { return Indices(at.begin(), at.end() - 1); };
  const auto element = [&](const Indices& at) { return cast(DType::Int32, read(x, at)); };

  const Tensor exps = exp_table(input);
  const Tensor greatest = reduction(tag, Op::Max, x->dims, last, false, element);
  const auto exp_at = [&](const Indices& at) {
    return look_up(exps, read(greatest, row(at)) - element(at));
  };

  // Sums are Q12. From twice the number of steps on, every share rounds to 0, so they stop there.
  constexpr int kSumBits = 12;
  const DType type = x->dims.back().range().max < (1 << kSumBits) ? DType::Int32 : DType::Int64;
  const Tensor sums = reduction(tag, Op::Add, x->dims, last, false, [&](const Indices& at) {
    return cast(type, rounding_shift(exp_at(at), int32(kSumBits)));
  });
  const bool is_long = gives_int16 && type == DType::Int64;
  const DType working = is_long ? DType::Int64 : DType::Int32;
  const int most_whole_bits = is_long ? bits + 1 : std::min(bits + 1, kSumBits - 1);
  const auto sum_at = [&](const Indices& at) {
    Expr sum = read(sums, at);
    if (most_whole_bits <= bits) return sum;
    return cast(working, minimum(sum, std::ldexp(1, 31 - kSumBits + most_whole_bits)));
  };
  // floor(log2(sum)), as a loop, which is less code than a search.
  const Var bit("bit", most_whole_bits);
  const Tensor exponents = define(tag, sums->dims, [&](const Indices& at) {
    const Expr above = cast(working, index_value(Index(bit) + (32 - kSumBits)));
    return reduce(Op::Add, {bit}, cast(DType::Int32, minimum(right_shift(sum_at(at), above), 1)));
  });
  const Tensor reciprocals = define(tag, sums->dims, [&](const Indices& at) {
    const Expr exponent = read(exponents, at);
    if (!is_long)
      return reciprocal_of_twice(left_shift(sum_at(at), int32(kSumBits - 1) - exponent));
    const Expr raised = left_shift(sum_at(at), kSumBits - 1);
    return reciprocal_of_twice(cast(DType::Int32, right_shift(raised, cast(working, exponent))));
  });
  return define(tag, x->dims, [&](const Indices& at) {
    const Expr share = times(read(reciprocals, row(at)), exp_at(at));
    const Expr steps = rounding_shift(share, read(exponents, row(at)) + int32(31 - bits));
    return cast(stored, minimum(plus(steps, range.min), int32(range.max)));
  });
}

Tensor logistic(const Operand& x, double scale) {
  constexpr int kIntegerBits = 4;
  const Tag tag{"sigmoid"};
  const int64_t least = range_of(tag.op, x.values->dtype).min;
  const FixedInput input(tag.op, scale, kIntegerBits);
  return map_bytes(tag, x, [&](int64_t value) {
    return least + std::min<int64_t>(logistic_of(value, input, kIntegerBits), kValues - 1);
  });
}

Tensor tanh(const Operand& x, double scale) {
  constexpr int kIntegerBits = 4;
  const Tag tag = table_tag("tanh");
  const Interval range = range_of(tag.op, x.values->dtype);
  const FixedInput input(tag.op, scale, kIntegerBits);
  return map_bytes(tag, x, [&](int64_t value) {
    return std::min(range.min + (kValues / 2) + tanh_of(value, input, kIntegerBits), range.max);
  });
}

}  // namespace plait::ops::quantized
