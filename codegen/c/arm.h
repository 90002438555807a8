// Instruction selection for Cortex-M. Each function writes the statements that it recognizes, and
// leaves the rest to the portable generator.
#pragma once

#include <optional>
#include <span>

#include "expressions.h"
#include "plait/codegen/patterns.h"

namespace plait::codegen::c {

/// The includes, checks and macros that the code below relies on. Empty for any other unit.
std::string_view arm_preamble(DotUnit unit);

/// Writes the sums of narrow products that `stmts` starts with, and returns how many it took.
size_t write_dot_products(Frame& frame, std::span<const Stmt> stmts, Lines& lines);

/// Each writes a Vector loop around one store, or returns false.
bool write_dsp_vector(Frame& frame, const StmtNode& vector, Lines& lines);
bool write_mve_vector(Frame& frame, const StmtNode& vector, Lines& lines);

/// A scalar operation that the DSP has one instruction for.
std::optional<Code> select_dsp_scalar(Frame& frame, ExpressionWriter& writer, const Expr& expr);

// Patterns that both units have.

/// An int32 that is clamped to all the values of some number of bits.
struct Saturation {
  Expr value;
  int bits = 0;
  bool is_signed = false;
};
std::optional<Saturation> match_saturation(const Expr& expr);
/// The load in `int32(load)`, if it is of `type`.
Expr widened_load(const Expr& expr, DType type);
/// The address of a vector's first element, if the others follow it.
std::optional<Code> vector_address(Frame& frame, const Buffer& buffer, const Index& offset,
                                   const Var& lane);

}  // namespace plait::codegen::c
