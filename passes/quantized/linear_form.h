// The float arithmetic between dequantized integers and their quantized result, as one formula.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "plait/ir/expr.h"

namespace plait {

inline Expr real(double value) { return literal(DType::Float32, value); }

/// float32(integer) * factor
struct Addend {
  Expr integer;
  Expr factor = real(1);
};

/// clip(round(sum of terms + bias) + offset, low, high), perhaps with no rounding. The factors and
/// the bias are constant expressions in float32.
struct Linear {
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  std::vector<Addend> terms;
  Expr bias = real(0);
  double low = -kInfinity, high = kInfinity;
  bool is_rounded = false;
  double offset = 0;

  bool is_plain() const { return low == -kInfinity && high == kInfinity && !is_rounded; }
  /// Whether it is one term, and nothing else.
  bool is_product() const { return is_plain() && terms.size() == 1 && bias == real(0); }
  /// Whether it is rounded, and clipped to within `type`.
  bool is_quantized_to(DType type) const;
};

/// None unless the float32 `expr` is such a formula, of a few terms.
std::optional<Linear> linearize(const Expr& expr);

/// Whether `expr` divides by a scale, rounds, and then only adds and clips.
bool is_quantization(Expr expr);

/// The value of a Literal that is finite.
std::optional<double> finite_value(const Expr& expr);

}  // namespace plait
