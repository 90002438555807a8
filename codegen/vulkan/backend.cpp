#include "plait/codegen/backend.h"

namespace plait::codegen {

Backend vulkan_backend() { return {.runtime = {.name = "vulkan", .shares_edges = true}}; }

}  // namespace plait::codegen
