// Bounds on integer expressions, to prove that arithmetic on them does not wrap.
#pragma once

#include <algorithm>

#include "plait/ir/graph.h"

namespace plait {

/// In floats, so that a bound can pass every type's.
struct ValueRange {
  double min = 0, max = 0;

  static ValueRange of(DType type);
  double magnitude() const { return std::max(-min, max); }
  bool fits(DType type) const { return min >= of(type).min && max <= of(type).max; }
};

ValueRange operator+(ValueRange left, ValueRange right);
ValueRange operator*(ValueRange left, ValueRange right);

/// Holds every value of the integer `expr`. It looks a few tensors back, and at the constants.
ValueRange value_range(const Expr& expr);

/// The same for the sum of `term` over `axes`, in a type that never wraps.
ValueRange sum_range(const std::vector<Var>& axes, const Expr& term);

}  // namespace plait
