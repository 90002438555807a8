// Float16 and BFloat16, which C holds as their bits.
#pragma once

#include "expressions.h"

namespace plait::codegen::c {

/// One of the types is a half.
Code cast_half(Library& library, DType to, DType from, const Code& operand);

/// Compilers do not use a CPU's Float16 conversions on vectors by themselves. So this gives each
/// conversion in a Vector loop a loop of its own, or returns null if it has none to give:
///
///   y[i] = float16(float32(x[i]) * 2)   =>   a[i] = float32(x[i]);  b[i] = a[i] * 2;  y[i] =
///   float16(b[i])
Stmt with_conversions_apart(const Stmt& vector);

/// Writes such a loop as one call, or returns false.
bool write_conversion(Frame& frame, const Stmt& vector, Lines& lines);

}  // namespace plait::codegen::c
