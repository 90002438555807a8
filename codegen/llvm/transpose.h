#pragma once

#include "builder.h"

namespace plait::codegen {

/// Element `column` of each of `rows`, as a vector of at least that many lanes. The columns of one
/// square share their shuffles, once LLVM has merged the equal ones: n log n for all n.
Value* column_of(Builder& b, llvm::ArrayRef<Value*> rows, int column);

}  // namespace plait::codegen
