// What a graph compiles to, as plain data. No code is generated, so the CPU need not be this one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plait/driver/options.h"
#include "plait/driver/report.h"
#include "plait/ir/graph.h"
#include "plait/passes/fusion.h"
#include "plait/passes/work.h"

namespace plait {

/// What `emit` would write.
struct Plan {
  std::vector<Port> inputs, outputs;
  Report report;
  std::vector<Intermediate> intermediates;  // None for a runtime's stub.
  std::string schedule;
  std::optional<FirmwareEstimate> firmware;  // For a chip that has timings.
  std::vector<ScratchpadUse> scratchpad;
};
Plan plan(const Graph& graph, const Options& options);

/// A plan, with where each operator went and where each byte of the arena is.
///
/// A source is what left a value in memory: one of the graph's inputs, or after those a step.
struct Explanation {
  /// One of the report's kernels.
  struct Step {
    std::vector<size_t> operators;  // In topological_order of the graph.
    std::vector<size_t> sources;    // Of what it reads.
    size_t listing = 0;
    std::vector<std::pair<std::string, std::string>> arguments;  // A parameter and its buffer.
    /// See Work. Each is 0 where it is not known, as on a device.
    int64_t macs = 0, bytes = 0;
  };
  /// Addresses [begin, end), needed from time `first` to `last`. Times count the steps from 1.
  struct Region {
    int64_t begin = 0, end = 0;
    size_t first = 0, last = 0;
  };
  struct ArenaBuffer {
    std::string name;
    int64_t offset = 0, bytes = 0;
    std::vector<Region> regions;
    std::vector<size_t> steps;  // That read or write it.
  };

  Plan plan;
  std::string cpu;
  int threads = 1;
  std::vector<Step> steps;
  std::vector<std::string> listings;  // Steps that do the same work share one.
  std::vector<std::vector<size_t>> output_sources;
  /// For each of the report's copies. A move between a runtime's buffers has none.
  std::vector<std::optional<size_t>> copy_steps;
  std::vector<ArenaBuffer> buffers;
  /// The end of the arena, in which a runtime's CPU segments leave tensors for each other.
  int64_t carried_bytes = 0;
};
Explanation explain(const Graph& graph, const Options& options);

}  // namespace plait
