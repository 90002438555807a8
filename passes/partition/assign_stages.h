// Which stage makes each tensor. Even stages are the CPU's, and odd ones the device's.
#pragma once

#include "partition/fragment.h"
#include "plait/passes/offload.h"

namespace plait::partitioning {

constexpr bool is_on_device(int stage) { return stage % 2 == 1; }

/// A tensor that is neither an input nor constant, with the tensors inside its operator.
struct Unit {
  Tensor tensor;
  std::vector<Tensor> operands;
  std::optional<Fragment> fragment;  // Set if it is on the device.
  int stage = 0;
};

struct Assignment {
  std::vector<Unit> units;  // Producers first.
  std::unordered_map<Tensor, int> stages;
  int last_stage = 0;  // The CPU's. Every odd stage before it has work.
  std::vector<NearMiss> near_misses;
};

Assignment assign_stages(const Graph& graph, const GraphFacts& facts, const Runtime& runtime);

}  // namespace plait::partitioning
