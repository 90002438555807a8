// Multiplying an int32 by a real number as TFLite does, with two roundings: a product with a
// 31-bit fraction rounds halves up, and then a right shift rounds them away from zero.
//
//   y = x + mul_high(x, factor[c])
//   y = y + (y >> 31)                 only where negative results are not clamped away
//   (y + offset[c]) >> shift[c]       the offset holds the rounding and the zero point
#pragma once

#include <algorithm>
#include <vector>

#include "plait/ops/quantized.h"

namespace plait::ops::quantized {

/// How many values a byte has.
inline constexpr int kValues = 256;

Expr int32(int64_t value);
Tensor table(std::string name, DType dtype, const std::vector<int64_t>& values);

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

  bool operator==(const Multiplier&) const = default;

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
/// The same for what TFLite holds in an int64, and rounds once. The result may be int64 too.
Expr rescale_wide(const Expr& value, const std::vector<Scaling>& scalings, const Index& channel,
                  const Result& result);
/// Clamps and narrows.
Expr saturate(const Expr& value, const Result& result);

/// For a tensor that rescales biased sums, with channels along `axis`. Its body is fitted to these
/// numbers, and an accelerator needs them as they are.
Tag requantization_tag(const std::vector<Scaling>& scalings, size_t axis, const Result& result);

/// The entry of a table of kValues for the low byte of `position`.
Expr look_up(const Tensor& table, const Expr& position);

/// An attribute that keeps the numbers of TFLite's general formula, for accelerators: the kind, its
/// own numbers, then the result's multiplier, shift, zero point and range.
inline constexpr const char* kFormula = "formula";
enum class Formula : uint8_t {
  Sum,      // The bits of the left shift, then each operand's zero point, multiplier and shift.
  Product,  // Each operand's zero point.
  Mean,     // What is added to the sum.
};
Tag with_formula(Tag tag, Formula kind, std::vector<int64_t> numbers, const Multiplier& by,
                 const Result& result);

}  // namespace plait::ops::quantized
