// An operand of a problem as a tensor over the primitive's subscripts.
#pragma once

#include "offload/match.h"

namespace plait::accelerator {

/// The problem's variables that make up each of the primitive's axes, outermost first, and those
/// left over.
struct Assignment {
  std::vector<std::vector<Var>> groups;
  std::vector<Var> outer;

  Var only(const std::optional<size_t>& axis) const {
    return axis && !groups[*axis].empty() ? groups[*axis][0] : Var();
  }
};

/// For a message: the tensor or the buffer that `value` reads.
std::string source_name(const Expr& value);

/// `match` has its reading and its axes. `loaded` is the operand's value, with Loads. `is_tight` is
/// as for solve_window. Throws Miss.
MatchedOperand view_operand(const Operand& operand, const Expr& loaded,
                            const Assignment& assignment, const Match& match, bool is_tight);

}  // namespace plait::accelerator
