#pragma once

#include "plait/driver/options.h"
#include "plait/ir/graph.h"
#include "plait/ir/machine.h"
#include "plait/ir/program.h"

namespace plait {

struct PassTime {
  std::string name;
  double seconds = 0;
};

struct Compilation {
  Machine machine;
  int threads = 1;
  Graph fused;  // The graph as it went into placement: one kernel for each tensor.
  Program program;
  std::vector<PassTime> times;  // Of each pass that ran, in order.
};

/// Every pass, from a graph to a program that a generator can emit.
Compilation run_pipeline(const Graph& graph, const Options& options);

}  // namespace plait
