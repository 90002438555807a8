// What each dot unit adds to the portable generator.
#pragma once

#include <optional>

#include "expressions.h"

namespace plait::codegen::c {

/// The includes, checks and macros that the machine's code relies on.
std::string_view unit_preamble(const Machine& machine);

/// A scalar operation that the machine has a better way for than the C compiler would find.
std::optional<Code> select_scalar(Frame& frame, ExpressionWriter& writer, const Expr& expr);

/// Writes a Vector loop with the unit's instructions, or returns false.
bool write_unit_vector(Frame& frame, const Stmt& vector, Lines& lines);

/// Whether to write out the lanes of any other. Only constant subscripts keep sums in a scalar
/// core's registers.
bool unrolls_lanes(const Machine& machine, const StmtNode& vector);

}  // namespace plait::codegen::c
