// Decides which Local buffers live in registers.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plait/ir/stmt.h"

namespace plait::codegen {

/// Consecutive elements of a buffer that are held as one value.
struct Slot {
  int64_t first = 0;
  int extent = 1;
};

/// Disjoint slots in ascending order, such that each access to the buffer of an Allocate statement
/// falls in one that is known when compiling. A load may instead take one element of each slot.
/// None if there are no such slots.
std::optional<std::vector<Slot>> find_slots(const Stmt& allocation);

}  // namespace plait::codegen
