#pragma once

#include <optional>

#include "plait/ir/expr.h"

namespace plait {

/// A factor of an integer contraction: `conditions ? wide(element) - zero_point : 0`.
struct ShiftedInput {
  Conditions conditions;
  Expr element;
  /// Of the wide type, but the element's can hold it. It is a literal, or widens what a run
  /// computes.
  Expr zero_point;

  Expr narrow_zero_point() const {
    return zero_point->kind == ExprKind::Cast ? zero_point->operands[0]
                                              : cast(element->dtype, zero_point);
  }
  bool is_shifted() const { return zero_point != literal(zero_point->dtype, 0); }
};

std::optional<ShiftedInput> match_shifted_input(const Expr& factor);

}  // namespace plait
