// The function that an object file exports.
#pragma once

#include <string_view>

#include "plait/codegen/weights_file.h"
#include "plait/ir/program.h"

namespace llvm {
class Module;
}

namespace plait::codegen {

/// Adds the weights, and the function that `c_header` declares, to a module that holds the
/// program's kernels. Nothing else stays visible, so that several models link into one program.
void add_entry(const Program& program, std::string_view name, int threads, WeightsFile* weights,
               llvm::Module& module);

}  // namespace plait::codegen
