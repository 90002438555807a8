// What the quantized operators share.
#pragma once

#include <string>
#include <vector>

#include "plait/ops/rescale.h"
#include "support.h"

namespace plait::ops::quantized {

/// The high half of the product, rounded or not: one instruction on Arm.
Expr mul_high(const Expr& left, const Expr& right, bool rounds = true);
/// `value + addend`, or just `value`.
Expr plus(const Expr& value, int64_t addend);
/// `int32(element) - zero_point`
Expr centred(const Expr& element, int32_t zero_point);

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
