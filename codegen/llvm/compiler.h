// Kernels to optimized LLVM IR, and on to machine code.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "plait/ir/machine.h"
#include "plait/ir/program.h"

namespace plait::codegen {

/// An object file for each kernel, which defines its `symbol_of`. Uses every available CPU.
std::vector<std::string> compile_objects(std::span<const Kernel> kernels, const Machine& machine);

}  // namespace plait::codegen
