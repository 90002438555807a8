// Element-wise quantized arithmetic.
//
// TFLite's sum rescales three times, in about 25 operations. But on bytes it has only 65,536
// pairs, so a cheaper form can be fitted to it and checked on every one:
//
//   (a * A + b * B + C) >> n                                     where 32 bits are precise enough
//   (mul_high(a << 23, A) + mul_high(b << 23, B) + C) >> n       for coefficients with more bits
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "quantized_rescale.h"

namespace plait::ops::quantized {
namespace {

/// Shifted left this far, any int8 or uint8 still fits in an int32.
constexpr int kRaise = 23;
/// The bits that this gives a coefficient beyond those of a plain product.
constexpr int kExtraBits = 32 - kRaise;

/// A multiple of an operand, as a plain product or as a high one.
struct Term {
  int64_t coefficient;
  bool is_high;

  int64_t operator()(int64_t value) const {
    const int64_t product = value * coefficient;
    return is_high ? (product + (1 << (kExtraBits - 1))) >> kExtraBits : product;
  }
  Expr operator()(const Expr& element) const {
    const Expr value = cast(DType::Int32, element);
    return is_high ? mul_high(left_shift(value, int32(kRaise)), int32(coefficient))
                   : value * int32(coefficient);
  }
};

/// `(left(a) + right(b) + offset) >> shift`
struct Shortcut {
  Term left, right;
  int shift;
  int64_t offset = 0;
};

double real_value(const Multiplier& multiplier) {
  return std::ldexp(static_cast<double>(multiplier.fraction), multiplier.exponent - 31);
}

/// One operand of a sum.
struct Addend {
  Addend(std::string_view op, const Operand& operand, double real, int bits)
      : operand(operand),
        range(centred_range(op, operand)),
        by(Multiplier::nearest(op, real)),
        bits(bits) {}

  /// The i-th value of the type, as it is stored, and as it is summed.
  int64_t stored(int i) const { return range.min + operand.zero_point + i; }
  int64_t scaled(int i) const { return by.times((range.min + i) << bits); }
  int64_t largest() const { return std::max(-range.min, range.max) << bits; }
  Expr scaled(const Expr& element) const {
    const Scaling scaling{by, {range.min << bits, range.max << bits}};
    const Expr raised = left_shift(centred(element, operand.zero_point), int32(bits));
    const Result unclamped{DType::Int32, 0, {INT32_MIN, INT32_MAX}};
    return rescale(raised, {scaling}, 0, unclamped);
  }

  Operand operand;
  Interval range;
  Multiplier by;
  int bits;
};

class Sum {
 public:
  /// `sign` is that of the right operand.
  Sum(const char* op, const Operand& left, const Operand& right, int sign,
      const SumMultipliers& multipliers, const Result& result)
      : op_(op),
        left_(op, left, multipliers.left, multipliers.fraction_bits),
        right_(op, right, multipliers.right, multipliers.fraction_bits),
        sign_(sign),
        by_(Multiplier::nearest(op, multipliers.result)),
        result_(result) {
    if (byte_size(left.values->dtype) > 1 || byte_size(right.values->dtype) > 1) return;
    for (int a = 0; a < kValues; ++a) {
      for (int b = 0; b < kValues; ++b) {
        const int64_t sum = left_.scaled(a) + (sign * right_.scaled(b));
        const int64_t value = by_.times(sum) + result.zero_point;
        expected_.push_back(std::min(std::max(value, result.range.min), result.range.max));
      }
    }
  }

  Tensor define() const {
    std::optional<Shortcut> shortcut = search(false);
    if (!shortcut) shortcut = search(true);
    Tag tag = with_range({op_}, result_);
    if (sign_ > 0) {
      tag =
          with_formula(tag, Formula::Sum,
                       {left_.bits, left_.operand.zero_point, left_.by.fraction, left_.by.exponent,
                        right_.operand.zero_point, right_.by.fraction, right_.by.exponent},
                       by_, result_);
    }
    return broadcast(tag, {left_.operand.values, right_.operand.values}, [&](const auto& x) {
      if (!shortcut) return saturate(in_full(x[0], x[1]), result_);
      const Expr sum = plus(shortcut->left(x[0]) + shortcut->right(x[1]), shortcut->offset);
      return saturate(right_shift(sum, int32(shortcut->shift)), result_);
    });
  }

 private:
  Expr in_full(const Expr& a, const Expr& b) const {
    // The operands' multipliers are at most a half.
    const int64_t largest = std::max(left_.largest(), right_.largest());
    const Expr sum = apply(sign_ > 0 ? Op::Add : Op::Sub, left_.scaled(a), right_.scaled(b));
    return rescale(sum, {{by_, {-largest, largest}}}, 0, result_);
  }

  /// Tries the coefficients nearest to the real ones, at the largest shifts that have room.
  std::optional<Shortcut> search(bool is_high) const {
    if (expected_.empty()) return std::nullopt;
    constexpr int kReach = 4;
    const int extra = is_high ? kExtraBits : 0;
    const double left = std::ldexp(real_value(left_.by) * real_value(by_), left_.bits);
    const double right = std::ldexp(real_value(right_.by) * real_value(by_), right_.bits);
    const int room = 31 - extra - std::ilogb(std::max({left, right, 0.25})) - 1;
    for (int shift = std::min(room, 24); shift >= 16; --shift) {
      const int64_t a = std::llround(std::ldexp(left, shift + extra));
      const int64_t b = std::llround(std::ldexp(right, shift + extra)) * sign_;
      for (int da = -kReach; da <= kReach; ++da) {
        for (int db = -kReach; db <= kReach; ++db) {
          const auto found = with_offset({{a + da, is_high}, {b + db, is_high}, shift});
          if (found) return found;
        }
      }
    }
    return std::nullopt;
  }

  /// Each pair confines the offset to an interval. Any offset that is left is right for all.
  std::optional<Shortcut> with_offset(Shortcut shortcut) const {
    const auto [least, most] = std::minmax(shortcut.left.coefficient, shortcut.right.coefficient);
    if (!fits_int32({least, most})) return std::nullopt;
    Interval offsets{std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};
    auto expected = expected_.begin();
    for (int a = 0; a < kValues; ++a) {
      const int64_t left = shortcut.left(left_.stored(a));
      for (int b = 0; b < kValues; ++b, ++expected) {
        const int64_t sum = left + shortcut.right(right_.stored(b));
        Interval allowed{INT32_MIN, INT32_MAX};
        if (*expected > result_.range.min) allowed.min = *expected << shortcut.shift;
        if (*expected < result_.range.max) allowed.max = ((*expected + 1) << shortcut.shift) - 1;
        offsets.min = std::max(offsets.min, std::max<int64_t>(allowed.min, INT32_MIN) - sum);
        offsets.max = std::min(offsets.max, std::min<int64_t>(allowed.max, INT32_MAX) - sum);
      }
      if (offsets.min > offsets.max) return std::nullopt;
    }
    shortcut.offset = offsets.min;
    return shortcut;
  }

  std::string op_;
  Addend left_, right_;
  int sign_;
  Multiplier by_;
  Result result_;
  std::vector<int64_t> expected_;  // For each pair of bytes, in row-major order.
};

}  // namespace

Tensor add(const Operand& left, const Operand& right, const SumMultipliers& multipliers,
           const Result& result) {
  return Sum("add", left, right, 1, multipliers, result).define();
}

Tensor subtract(const Operand& left, const Operand& right, const SumMultipliers& multipliers,
                const Result& result) {
  return Sum("subtract", left, right, -1, multipliers, result).define();
}

Tensor multiply(const Operand& left, const Operand& right, double multiplier,
                const Result& result) {
  const char* op = "multiply";
  const Interval a = centred_range(op, left);
  const Interval b = centred_range(op, right);
  const auto [least, most] =
      std::minmax({a.min * b.min, a.min * b.max, a.max * b.min, a.max * b.max});
  const Scaling scaling{Multiplier::nearest(op, multiplier), {least, most}};
  const Tag tag = with_formula(with_range({op}, result), Formula::Product,
                               {left.zero_point, right.zero_point}, scaling.multiplier, result);
  return broadcast(tag, {left.values, right.values}, [&](const auto& x) {
    const Expr product = centred(x[0], left.zero_point) * centred(x[1], right.zero_point);
    return saturate(rescale(product, {scaling}, 0, result), result);
  });
}

Tensor requantize(const Operand& x, double multiplier, const Result& result) {
  const char* op = "requantize";
  if (x.values->dtype == DType::Int64) {
    return broadcast({"rescale"}, {x.values}, [&](const auto& element) {
      return saturate(rescale_wide(element[0], {{Multiplier::nearest(op, multiplier)}}, 0, result),
                      result);
    });
  }
  const Scaling scaling{Multiplier::nearest(op, multiplier), centred_range(op, x)};
  return broadcast({op}, {x.values}, [&](const auto& element) {
    return saturate(multiplier == 1
                        ? centred(element[0], x.zero_point - result.zero_point)
                        : rescale(centred(element[0], x.zero_point), {scaling}, 0, result),
                    result);
  });
}

}  // namespace plait::ops::quantized
