#pragma once

#include "expressions.h"

namespace plait::codegen {

/// Emits a Dot loop as the CPU's dot-product instruction. Returns false, having changed no memory,
/// if the CPU has none for these types or the operands' terms are not neighbours in memory.
bool emit_dot_product(const StmtNode& loop, Builder& b, Memory& memory,
                      ExpressionEmitter& expressions);

}  // namespace plait::codegen
