#pragma once

#include <string>
#include <vector>

#include "plait/ir/expr.h"

namespace plait::accelerator {

/// Arithmetic on a primitive's sizes, and what it has to come to.
struct Equation {
  Expr formula;
  int64_t value = 0;
  std::string subject;  // Such as "stride along 'y'".
  /// Any value would do, so this one only settles a size that nothing else does.
  bool is_default = false;
};

/// A value for each size in them. Throws Miss.
Substitution solve(std::vector<Equation> equations);

/// Such as "K is 9", for each of the `sizes` that `formula` uses.
std::vector<std::string> spell_sizes(const Expr& formula, const Substitution& sizes);

}  // namespace plait::accelerator
