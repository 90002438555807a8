#pragma once

#include "builder.h"
#include "plait/ir/expr.h"

namespace plait::codegen {

/// Emits several nodes of `expr` at once where x86 has a much shorter sequence for them, with the
/// same result. `value` emits an operand. Null for anything else.
Value* emit_idiom(Builder& b, const Expr& expr, llvm::function_ref<Value*(const Expr&)> value);

}  // namespace plait::codegen
