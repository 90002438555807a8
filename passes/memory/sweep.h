// How a kernel moves through its parameters over time.
#pragma once

#include <optional>
#include <vector>

#include "plait/ir/program.h"

namespace plait {

/// Bytes [begin, end) of a parameter.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;
};

/// What a stretch of a kernel's run may touch, for each of its parameters.
struct Phase {
  std::vector<std::optional<ByteRange>> reads, writes;
};

/// A kernel's run as a few hundred phases, in order. Tasks have no order, so several are one phase.
std::vector<Phase> sweep(const Kernel& kernel);

}  // namespace plait
