// One program's files.
#pragma once

#include "plait/codegen/backend.h"
#include "plait/driver/pipeline.h"

namespace plait {

/// Adds the constants to `weights`, or puts them in the code if that is null.
std::vector<codegen::File> generate_code(const Compilation& compilation, Target target,
                                         const std::string& name, codegen::WeightsFile* weights);
/// `weights` must be complete.
codegen::File generate_header(const Compilation& compilation, const std::string& name,
                              const codegen::WeightsFile* weights);

}  // namespace plait
