// Functions that are read from tables. For int16, an entry holds a value and the step to the next,
// so that one load gives a piece of a line.
#include "quantized_fixed_point.h"

namespace plait::ops::quantized {
namespace {

constexpr int kHalfWord = 16;

int64_t piece(int64_t value, int64_t step) { return (step << kHalfWord) + (value & UINT16_MAX); }
Expr step_of(const Expr& piece) { return shifted_right(piece, kHalfWord); }

/// The logistic function of i / 24, in 65536ths. Each point is moved by half of what the line to
/// the next one misses the curve by.
int64_t logistic_point(int64_t i) {
  if (i == kValues - 1) return UINT16_MAX;
  const auto curve = [&](double offset) {
    return 65536 / (1 + std::exp(-(static_cast<double>(i) + offset) / 24));
  };
  return std::llround(curve(0) + ((curve(0.5) - ((curve(0) + curve(1)) / 2)) / 2));
}

/// The logistic function of `magnitude / 2^bits / 24`, with `bits` more bits than a point has.
/// Beyond the last point it is `limit`.
Expr logistic_line(const Expr& magnitude, int bits, int64_t limit) {
  std::vector<int64_t> pieces(kValues, piece(limit, 0));
  for (int64_t i = 0; i + 1 < kValues; ++i) {
    pieces[i] = piece(logistic_point(i), logistic_point(i + 1) - logistic_point(i));
  }
  const Expr entry = look_up(table("logistic", DType::Int32, pieces),
                             minimum(shifted_right(magnitude, bits), int32(kValues - 1)));
  return shifted_left(bitwise_and(entry, int32(UINT16_MAX)), bits) +
         (step_of(entry) * bitwise_and(magnitude, int32((1 << bits) - 1)));
}

/// `function` of the magnitude of the scaled operand, and of whether that is negative.
Tensor by_symmetry(const char* op, const Tensor& x, int32_t multiplier, int shift,
                   Expr (*function)(const Expr& magnitude, const Expr& is_negative)) {
  check_same_dtype(op, x->dtype, DType::Int16);
  if (multiplier < 0 || multiplier > UINT16_MAX || shift < 0 || shift > 31) {
    fail(ErrorKind::Value, "{}: received a scale of {} / 2^{} / 12288, expected one below 16 / 3",
         op, multiplier, shift);
  }
  return broadcast(table_tag(op), {x}, [&](const auto& element) {
    const Expr product = cast(DType::Int32, element[0]) * int32(multiplier);
    const Expr value = shift == 0 ? product : rounding_shift(product, int32(shift));
    return cast(DType::Int16, function(apply(Op::Abs, value), less(value, int32(0))));
  });
}

}  // namespace

Tensor logistic16(const Tensor& x, int32_t multiplier, int shift) {
  return by_symmetry(
      "logistic", x, multiplier, shift, [](const Expr& size, const Expr& is_negative) {
        const Expr upper = logistic_line(size, 9, UINT16_MAX - 1);
        return shifted_right(
            select(is_negative, int32((1 << 25) - 1) - upper, upper) + int32(1 << 9), 10);
      });
}

Tensor tanh16(const Tensor& x, int32_t multiplier, int shift) {
  return by_symmetry("tanh", x, multiplier, shift, [](const Expr& size, const Expr& is_negative) {
    const Expr upper = logistic_line(size, 8, UINT16_MAX) - int32(1 << 23);
    return shifted_right(select(is_negative, int32(-1) - upper, upper) + int32(1 << 7), 8);
  });
}

Tensor tabulated(const std::string& op, const Tensor& x, const Array& results) {
  constexpr int kBits = 7;
  constexpr int64_t kPieces = 1 << (kHalfWord - kBits);
  const bool is_wide = x->dtype == DType::Int16;
  ensure(results.dtype == x->dtype && results.size() == (is_wide ? kPieces + 1 : kValues),
         "a table covers its operand's type");
  const auto result = [&](int64_t position) { return results.get(position).as_int(); };
  if (!is_wide) {
    return map_bytes(table_tag(op), {x, static_cast<int32_t>(range_of(op, x->dtype).min)}, result);
  }
  // A negative value's piece is in the second half, where its bits as unsigned lead.
  std::vector<int64_t> values(kPieces);
  for (int64_t i = 0; i < kPieces; ++i) {
    values[(i + (kPieces / 2)) % kPieces] = piece(result(i), result(i + 1) - result(i));
  }
  const Tensor pieces = table(op, DType::Int32, values);
  return broadcast(table_tag(op), {x}, [&](const auto& element) {
    const Expr bits = cast(DType::Int32, cast(DType::UInt16, element[0]));
    const Expr entry = read(pieces, {to_index(shifted_right(bits, kBits), kPieces)});
    const Expr rise = step_of(entry) * bitwise_and(bits, int32((1 << kBits) - 1));
    return cast(DType::Int16, entry + rounding_shift(rise, int32(kBits)));
  });
}

}  // namespace plait::ops::quantized
