// Multiplying an int32 by a real number as TFLite does, with two roundings: a product with a
// 31-bit fraction rounds halves up, and then a right shift rounds them away from zero.
//
//   y = x + mul_high(x, factor[c])
//   y = y + (y >> 31)                 only where negative results are not clamped away
//   (y + offset[c]) >> shift[c]       the offset holds the rounding and the zero point
#pragma once

#include <string>
#include <vector>

#include "plait/ops/quantized.h"
#include "support.h"

namespace plait::ops::quantized {

/// How many values a byte has.
inline constexpr int kValues = 256;

/// The real number `fraction * 2^(exponent - 31)`.
struct Multiplier {
  /// What is below 2^-32 becomes 0. Throws Error for what is negative or too large.
  static Multiplier nearest(std::string_view op, double real);

  int left_shift() const { return std::max(exponent, 0); }
  int right_shift() const { return std::max(-exponent, 0); }
  /// Whether every value in `range`, and the same shifted left, fits in an int32.
  bool has_room_for(Interval range) const;
  /// The first rounding alone, and both.
  int64_t product(int64_t value) const;
  int64_t times(int64_t value) const;

  int64_t fraction = 0;
  int exponent = 0;
};

/// One channel's multiplier, and the values that it can be applied to.
struct Scaling {
  Multiplier multiplier;
  Interval range;
};

/// Gives int32 values, not yet clamped, that are exact wherever `result.range` keeps them.
/// `scalings` has one entry, or one for each value of `channel`. No fraction is below 2^30 unless
/// all are.
Expr rescale(const Expr& value, const std::vector<Scaling>& scalings, const Index& channel,
             const Result& result);
/// The same for an int64 value, which TFLite rounds once. The result is int64.
Expr rescale_wide(const Expr& value, const std::vector<Scaling>& scalings, const Index& channel,
                  const Result& result);
/// Clamps and narrows.
Expr saturate(const Expr& value, const Result& result);

Expr int32(int64_t value);
/// The high half of the product, rounded: one instruction on Arm.
Expr mul_high(const Expr& left, const Expr& right);
/// `value + addend`, or just `value`.
Expr plus(const Expr& value, int64_t addend);
/// `int32(element) - zero_point`
Expr centred(const Expr& element, int32_t zero_point);
Tensor table(std::string name, DType dtype, const std::vector<int64_t>& values);

/// Throws Error unless `dtype` is int8, uint8, int16 or int32.
Interval range_of(std::string_view op, DType dtype);
/// Throws Error unless `dtype` is int8 or uint8.
void check_bytes(std::string_view op, DType dtype);
/// The range of `x` less its zero point, which must be in range itself.
Interval centred_range(std::string_view op, const Operand& x);
bool fits_int32(Interval range);

/// For a runtime, which cannot read the clamp off a body that is fitted to its scales.
inline Tag with_range(Tag tag, const Result& result) {
  tag.attributes["range"] = {result.range.min, result.range.max};
  return tag;
}

}  // namespace plait::ops::quantized
