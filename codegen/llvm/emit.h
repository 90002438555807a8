// TIR to LLVM IR. This knows nothing of what becomes of the module.
#pragma once

#include <string>

#include "plait/ir/program.h"
#include "target.h"

namespace llvm {
class Module;
}

namespace plait::codegen {

/// A symbol that is plain ASCII whatever the kernel's name, and unique to its position.
std::string symbol_of(const Kernel& kernel, size_t position);

/// Adds a function with the signature of KernelFunction.
void emit_kernel(const Kernel& kernel, const std::string& symbol, const Capabilities& cpu,
                 llvm::Module& module);

}  // namespace plait::codegen
