// The arena's planner, for any other memory.
#pragma once

#include "plait/passes/liveness.h"

namespace plait {

/// An offset for each buffer, or none if no plan was found within `bytes`.
std::optional<std::unordered_map<Buffer, int64_t>> fit_allocations(
    const std::vector<Allocation>& allocations, size_t times, int64_t alignment, int64_t bytes);

}  // namespace plait
