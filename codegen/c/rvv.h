// Instruction selection for RISC-V's vector extension.
#pragma once

#include "expressions.h"

namespace plait::codegen::c {

std::string_view rvv_preamble();

/// Writes a Vector loop around one store, or returns false. In that case, any vector variables that
/// it reads have been stored to their array.
bool write_rvv_vector(Frame& frame, const StmtNode& vector, Lines& lines);

/// Declares a variable for each vector of a Local buffer, if it is only ever used a vector at a
/// time. Compilers cannot see through the intrinsics, and would leave an array in memory.
Lines declare_rvv_variables(Frame& frame, const StmtNode& allocation, std::string_view name);

}  // namespace plait::codegen::c
