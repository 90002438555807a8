#pragma once

#include <functional>
#include <string_view>

#include "plait/driver/options.h"
#include "plait/ir/graph.h"
#include "plait/ir/program.h"
#include "plait/passes/fusion.h"
#include "plait/passes/loops.h"
#include "plait/target/machine.h"

namespace plait {

/// Is handed each pass in turn, and must call it.
using PassObserver = std::function<void(std::string_view name, const std::function<void()>& pass)>;

struct Compilation {
  Machine machine;
  int threads = 1;
  Graph fused;  // The graph as it went into placement.
  std::vector<Intermediate> intermediates;
  Program program;
  std::vector<Packing> packings;
  std::string schedule;  // Every kernel's and nest's, as text that parse_schedules takes.
  int64_t offloaded_macs = 0;
  ScratchpadPlan scratchpad;
  std::optional<std::vector<NearMiss>> near_misses;  // None if there is no accelerator.
};

/// The graph that the passes take: any sizes have the options' bounds.
Graph with_bounds(const Graph& graph, const Options& options);

/// See calls_and_meanings. The result needs no accelerator among its own options.
Graph with_checked_calls(const Graph& source, const Options& options);

/// Every pass, from such a graph to a program that a generator can emit.
Compilation run_pipeline(const Graph& source, const Options& options,
                         const PassObserver& observer = {});

}  // namespace plait
