#pragma once

#include "plait/ir/program.h"

namespace plait {

struct ArenaOptions {
  /// Regions that are never live together may share bytes.
  bool reuse = true;
  /// So may a kernel's result and an operand that dies there, if the kernel runs on one thread and
  /// has read each byte by the time that it writes over it.
  bool overlap = true;
  /// Where every byte counts, buffers are aligned to 16 bytes only, and many more orders are tried.
  bool is_tight = false;
};

/// Sets the arena's size and offsets. An input in the arena is live from the start, and an output
/// to the end.
Program plan_arena(Program program, const ArenaOptions& options);

/// The largest sum, over the calls, of the arena's regions that are live there. Only a plan with
/// overlaps can be smaller.
int64_t peak_live_bytes(const Program& program);

/// Throws InternalError if a call could find bytes that it needs overwritten. It replays the calls
/// at their planned addresses, and takes nothing from the planner's liveness.
void verify_plan(const Program& program);

}  // namespace plait
