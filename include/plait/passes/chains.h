// Tensors that are computed together, a block at a time, so that only the last is ever whole.
#pragma once

#include "plait/ir/machine.h"
#include "plait/passes/placement.h"

namespace plait {

/// One axis of each tensor of a chain, along which blocks do not depend on each other.
struct BlockAxis {
  struct Member {
    size_t axis = 0;
    int64_t length = 1;  // Of a block. Only a chain's last BlockAxis may leave a shorter one over.
  };
  std::unordered_map<Tensor, Member> members;
};

struct Chain {
  std::vector<Tensor> tensors;  // Producers first. Nothing outside reads any but the last.
  std::vector<BlockAxis> axes;  // Outermost first.
};

/// Also sets the `window` of each tensor that stays inside a chain. The result does not depend on
/// the number of threads.
std::vector<Chain> form_chains(const Graph& graph, const Machine& machine, Layouts& layouts);

}  // namespace plait
