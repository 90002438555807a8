#pragma once

#include <span>
#include <string>

#include "plait/passes/schedule.h"

namespace plait {

/// Marks the first of `loops`, which are the outermost of "out", until each thread has a few tasks.
/// `extents` has an entry for each loop that may be marked.
void share_outer_loops(Schedule& steps, std::span<const std::string> loops,
                       std::span<const int64_t> extents, int threads);

}  // namespace plait
