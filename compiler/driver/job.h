// One run of the passes, which passes.cpp lists.
#pragma once

#include <string_view>

#include "plait/driver/evaluate.h"
#include "plait/driver/pipeline.h"
#include "plait/passes/loops.h"

namespace plait {

struct Job {
  const Graph& source;
  const Options& options;
  Compilation result;
  PassObserver observer;
  Evaluator evaluate = evaluate_constants;
  std::string prefix;  // Of its layers' names, if it is the step of a Scan.

  // Each is made from those above it.
  Graph graph;
  Layouts layouts;
  LayerNames names;
  std::vector<Chain> chains;
  Places places;
  GroupedProgram grouped;
  std::vector<LoweredGroup> lowered;

  const Machine& machine() const { return result.machine; }
  Goal goal() const {
    return options.ram_limit || options.input_by_rows ? Goal::Ram : machine().goal;
  }
  OffloadOptions offloading() const {
    return {is_on("fold_scales"), !options.ram_limit, goal() == Goal::Ram};
  }
  bool is_on(std::string_view pass) const;
};

/// Runs the passes from `first` to `last`, or else all.
void run_passes(Job& job, std::string_view first = {}, std::string_view last = {});

/// The passes that work out constants, which may take a compilation of its own.
std::vector<std::string> evaluating_passes();

/// What each layer of the job's graph needs with no chains.
Needs measure_needs(const Job& job);

/// The first of the `plans` whose arena fits the job's RAM limit, or else the one that comes
/// closest.
size_t first_that_fits(const Job& job, const std::vector<std::vector<Chain>>& plans);

}  // namespace plait
