#include "quantized_rescale.h"

#include <algorithm>
#include <cmath>

namespace plait::ops::quantized {
namespace {

constexpr int64_t kOne = int64_t{1} << 31;
constexpr int64_t kHalf = kOne / 2;

int64_t half_of_shift(int shift) { return (int64_t{1} << shift) / 2; }

/// The range after the first rounding.
Interval product_range(const Scaling& scaling) {
  const Multiplier& multiplier = scaling.multiplier;
  if (!multiplier.has_room_for(scaling.range)) return {-multiplier.fraction, multiplier.fraction};
  return {multiplier.product(scaling.range.min), multiplier.product(scaling.range.max)};
}

/// Reads one int32 for each channel, computed from its multiplier.
class Parameters {
 public:
  Parameters(const std::vector<Scaling>& scalings, Index channel)
      : scalings_(scalings), channel_(std::move(channel)) {}

  template <class Function>
  Expr operator()(const char* name, Function function) const {
    std::vector<int64_t> values;
    values.reserve(scalings_.size());
    for (const Scaling& scaling : scalings_) values.push_back(function(scaling.multiplier));
    if (values.size() == 1) return int32(values[0]);
    return read(table(name, DType::Int32, values), {channel_});
  }

  template <class Function>
  bool any(Function function) const {
    return std::ranges::any_of(scalings_, function, &Scaling::multiplier);
  }

 private:
  const std::vector<Scaling>& scalings_;
  Index channel_;
};

Expr first_rounding(Expr value, const Parameters& parameter) {
  if (parameter.any(&Multiplier::left_shift)) {
    value = left_shift(value, parameter("left_shift", std::mem_fn(&Multiplier::left_shift)));
  }
  // Twice a fraction of a half or more wraps to 2^32 less than itself, which takes `value` away.
  const Expr high =
      mul_high(value, parameter("factor", [](const Multiplier& m) { return 2 * m.fraction; }));
  return parameter.any([](const Multiplier& m) { return m.fraction >= kHalf; }) ? value + high
                                                                                : high;
}

/// Lowers negative values by one, so that a shift that rounds halves up rounds them away.
Expr lean_away_from_zero(const Expr& value, const Parameters& parameter) {
  Expr sign = right_shift(value, int32(31));
  if (parameter.any([](const Multiplier& m) { return m.right_shift() == 0; })) {
    const auto mask = [](const Multiplier& m) { return m.right_shift() == 0 ? 0 : -1; };
    sign = bitwise_and(sign, parameter("sign_mask", mask));
  }
  return value + sign;
}

// An int64 sum is multiplied by so many bits of its multiplier.
constexpr int kWideBits = 15;

int64_t wide_factor(const Multiplier& m) {
  return std::min<int64_t>((m.fraction + (1 << kWideBits)) >> (31 - kWideBits), INT16_MAX);
}

/// `(value * factor + half) >> shift` in 32 bits. A high product shifts by the first 16 of them, so
/// a value with less than 17 to lose goes left before it. Null if some value has no room for that.
Expr rescale_wide_in_words(const Expr& value, const std::vector<Scaling>& scalings,
                           const Parameters& parameter) {
  const auto shift = [](const Multiplier& m) {
    return m.fraction == 0 ? 1 : kWideBits - m.exponent - 16;
  };
  const auto before = [&](const Multiplier& m) { return std::max(1 - shift(m), 0); };
  const auto after = [&](const Multiplier& m) { return std::max(shift(m), 1); };
  for (const auto& [multiplier, range] : scalings) {
    const int bits = before(multiplier);
    if (!fits_int32(range) || !fits_int32({range.min << bits, range.max << bits})) return {};
  }
  const Expr scaled =
      parameter.any(before) ? left_shift(value, parameter("left_shift", before)) : value;
  const Expr factor = parameter("factor", [](const Multiplier& m) { return wide_factor(m) << 16; });
  const Expr half =
      parameter("offset", [&](const Multiplier& m) { return half_of_shift(after(m)); });
  return right_shift(mul_high(scaled, factor, false) + half, parameter("shift", after));
}

}  // namespace

Multiplier Multiplier::nearest(std::string_view op, double real) {
  if (std::isnan(real) || real < 0 || real >= kOne) {
    fail(ErrorKind::Value, "{}: received scales that give a multiplier of {}, expected 0 to 2^31",
         op, real);
  }
  Multiplier result;
  result.fraction = std::llround(std::frexp(real, &result.exponent) * kOne);
  if (result.fraction == kOne) result = {kHalf, result.exponent + 1};
  return result.exponent < -31 ? Multiplier{} : result;
}

bool Multiplier::has_room_for(Interval range) const {
  return fits_int32(range) && fits_int32({range.min << left_shift(), range.max << left_shift()});
}

int64_t Multiplier::product(int64_t value) const {
  return ((static_cast<int32_t>(value << left_shift()) * fraction) + kHalf) >> 31;
}

int64_t Multiplier::times(int64_t value) const {
  const int64_t high = product(value);
  const int64_t magnitude = (std::abs(high) + half_of_shift(right_shift())) >> right_shift();
  return high < 0 ? -magnitude : magnitude;
}

Expr rescale(const Expr& value, const std::vector<Scaling>& scalings, const Index& channel,
             const Result& result) {
  const Parameters parameter(scalings, channel);
  Expr scaled = first_rounding(value, parameter);
  const bool shifts = parameter.any(&Multiplier::right_shift);
  if (shifts && result.range.min < result.zero_point) {
    scaled = lean_away_from_zero(scaled, parameter);
  }

  const auto offset_for = [](int64_t zero_point) {
    return [=](const Multiplier& m) {
      return half_of_shift(m.right_shift()) + (zero_point << m.right_shift());
    };
  };
  const auto has_room_for = [&](int64_t zero_point) {
    return std::ranges::all_of(scalings, [&](const Scaling& scaling) {
      const Interval range = product_range(scaling);
      const int64_t offset = offset_for(zero_point)(scaling.multiplier);
      return fits_int32({range.min - 1 + offset, range.max + offset});
    });
  };
  if (!shifts) return plus(scaled, result.zero_point);
  const Expr shift = parameter("shift", std::mem_fn(&Multiplier::right_shift));
  if (has_room_for(result.zero_point)) {
    return right_shift(scaled + parameter("offset", offset_for(result.zero_point)), shift);
  }
  const DType type = has_room_for(0) ? DType::Int32 : DType::Int64;
  const Expr sum = cast(type, scaled) + cast(type, parameter("offset", offset_for(0)));
  return plus(cast(DType::Int32, right_shift(sum, cast(type, shift))), result.zero_point);
}

Expr rescale_wide(const Expr& value, const std::vector<Scaling>& scalings, const Index& channel,
                  const Result& result) {
  const Parameters parameter(scalings, channel);
  if (parameter.any([](const Multiplier& m) { return m.exponent >= kWideBits; })) {
    fail(ErrorKind::Value, "received scales that give a multiplier of 2^14 or more, expected less");
  }
  if (value->dtype == DType::Int32) {
    if (const Expr words = rescale_wide_in_words(value, scalings, parameter))
      return plus(words, result.zero_point);
  }
  const Expr factor = parameter("factor", wide_factor);
  const Expr shift =
      parameter("shift", [](const Multiplier& m) { return kWideBits - 1 - m.exponent; });
  const Expr one = literal(DType::Int64, 1);
  const Expr halves = right_shift(cast(DType::Int64, value) * cast(DType::Int64, factor),
                                  cast(DType::Int64, shift));
  return right_shift(halves + one, one) + literal(DType::Int64, result.zero_point);
}

Expr saturate(const Expr& value, const Result& result) {
  const auto [least, most] = result.range;
  if (value->dtype == DType::Int32 && least == INT32_MIN && most == INT32_MAX) return value;
  const auto bound = [&](int64_t at) { return literal(Scalar::from_int(value->dtype, at)); };
  return cast(result.dtype, clip(value, bound(least), bound(most)));
}

Tag requantization_tag(const std::vector<Scaling>& scalings, size_t axis, const Result& result) {
  Tag tag = with_range(
      {"requantize", {{"zero_point", {result.zero_point}}, {"axis", {static_cast<int64_t>(axis)}}}},
      result);
  for (const auto& [multiplier, range] : scalings) {
    tag.attributes["multiplier"].push_back(multiplier.fraction);
    tag.attributes["shift"].push_back(multiplier.exponent);
  }
  return tag;
}

Tag with_formula(Tag tag, Formula kind, std::vector<int64_t> numbers, const Multiplier& by,
                 const Result& result) {
  numbers.insert(numbers.begin(), static_cast<int64_t>(kind));
  numbers.insert(numbers.end(),
                 {by.fraction, by.exponent, result.zero_point, result.range.min, result.range.max});
  tag.attributes[kFormula] = std::move(numbers);
  return tag;
}

// The cast shows a generator that the position is in range.
Expr look_up(const Tensor& table, const Expr& position) {
  return read(table, {to_index(cast(DType::UInt8, position), kValues)});
}

Expr int32(int64_t value) { return literal(Scalar::from_int(DType::Int32, value)); }

Expr mul_high(const Expr& left, const Expr& right, bool rounds) {
  const Expr product = cast(DType::Int64, left) * cast(DType::Int64, right);
  return cast(DType::Int32, right_shift(product + literal(DType::Int64, rounds ? kOne : 0),
                                        literal(DType::Int64, 32)));
}

Expr plus(const Expr& value, int64_t addend) { return addend == 0 ? value : value + int32(addend); }

Expr centred(const Expr& element, int32_t zero_point) {
  const Expr wide = cast(DType::Int32, element);
  return zero_point == 0 ? wide : wide - int32(zero_point);
}

Tensor table(std::string name, DType dtype, const std::vector<int64_t>& values) {
  const Array array = Array::allocate(dtype, {std::ssize(values)});
  int64_t position = 0;
  for (const int64_t value : values) array.set(position++, Scalar::from_int(dtype, value));
  return constant(std::move(name), array);
}

Interval range_of(std::string_view op, DType dtype) {
  if (dtype == DType::Int8) return {-128, 127};
  if (dtype == DType::UInt8) return {0, 255};
  if (dtype == DType::Int16) return {INT16_MIN, INT16_MAX};
  if (dtype == DType::Int32) return {INT32_MIN, INT32_MAX};
  fail(ErrorKind::Type, "{}: received {}, expected int8, uint8 or int16", op, name_of(dtype));
}

void check_bytes(std::string_view op, DType dtype) {
  if (dtype == DType::Int8 || dtype == DType::UInt8) return;
  fail(ErrorKind::Type, "{}: received {}, expected int8 or uint8", op, name_of(dtype));
}

Interval centred_range(std::string_view op, const Operand& x) {
  const Interval range = range_of(op, x.values->dtype);
  if (x.zero_point < range.min || x.zero_point > range.max) {
    fail(ErrorKind::Value, "{}: received a zero point of {}, expected {} to {}", op, x.zero_point,
         range.min, range.max);
  }
  return {range.min - x.zero_point, range.max - x.zero_point};
}

bool fits_int32(Interval range) { return range.min >= -kOne && range.max < kOne; }

}  // namespace plait::ops::quantized
