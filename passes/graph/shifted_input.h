#pragma once

#include <optional>

#include "plait/ir/expr.h"

namespace plait {

/// A factor of an integer contraction: `conditions ? wide(element) - zero_point : 0`.
struct ShiftedInput {
  Conditions conditions;
  Expr element;
  Expr zero_point;  // A literal of the wide type, which the element's type can hold.
};

std::optional<ShiftedInput> match_shifted_input(const Expr& factor);

}  // namespace plait
