#pragma once

#include <string>
#include <vector>

#include "plait/ir/program.h"

namespace plait {

/// Packing a tile into this much scratch, for each thread, stays in cache and is not a copy.
inline constexpr int64_t kMaxScratchBytes = int64_t{64} << 10;

/// Stores whose only effect is to move elements, unchanged, from one buffer into another.
struct Copy {
  size_t call = 0;
  int64_t bytes = 0;  // Written.
  std::string reason;
};

/// Every copy that a finished program makes, one for each call and source.
std::vector<Copy> find_copies(const Program& program);

/// What pack_operands has it store in another layout, which is not among those.
int64_t count_packed_bytes(const Program& program);

}  // namespace plait
