#pragma once

#include "plait/ir/program.h"

namespace plait {

/// Sets the arena's size and offsets. With `reuse`, regions that are never live together overlap.
Program plan_arena(Program program, bool reuse);

/// The largest sum, over the calls, of the arena's regions that are live there. No plan is smaller.
int64_t peak_live_bytes(const Program& program);

/// Throws InternalError if a call could find bytes that it needs overwritten. It shares no code
/// with the planner.
void verify_plan(const Program& program);

}  // namespace plait
