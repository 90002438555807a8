// Handing work to an accelerator's primitives: whole operators of a graph, or loops of a schedule.
#pragma once

#include <string>
#include <vector>

#include "plait/passes/graph.h"
#include "plait/passes/schedule.h"

namespace plait {

namespace accelerator {
struct Accelerator;
}

/// Why a primitive does not take a tensor that resembles it.
struct NearMiss {
  std::string tensor, op, primitive, reason;
};

struct Offloaded {
  Graph graph;
  std::vector<NearMiss> near_misses;
  int64_t macs = 0;
};

/// Comes after isolate_reductions, compose_views and fold_constants, and leaves views to compose.
/// With `folds_scales` it may do as fold_scales does, so that a primitive takes a longer epilogue.
Offloaded offload(const Graph& graph, const accelerator::Accelerator& accelerator,
                  const Evaluator& evaluate, bool folds_scales);

/// The calls of `primitive` that do what `loops` does. Throws Error, with the reason, if none do.
Stmt tensorize(const InnerLoops& loops, const accelerator::Accelerator& accelerator,
               const std::string& primitive, const Evaluator& evaluate);

}  // namespace plait
