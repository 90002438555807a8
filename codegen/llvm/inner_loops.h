// The rewrites of LLVM IR that a register tile's innermost loop needs.
#pragma once

#include "target.h"

namespace llvm {
class Function;
}

namespace plait::codegen {

/// Expects invariant code to have been hoisted. Leaves the control flow as it is.
void tune_inner_loops(llvm::Function& function, const Capabilities& cpu);

}  // namespace plait::codegen
