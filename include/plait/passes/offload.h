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

/// Some bytes of an accelerator's memory, from one of its calls to another. One with no tensor is
/// the whole memory.
struct ScratchpadUse {
  std::string memory, tensor;
  int64_t offset = 0, bytes = 0;
  int64_t first = 0, last = 0;
};

struct ScratchpadPlan {
  int64_t dma_bytes = 0;
  /// A layer with a loop of tiles counts as one call.
  std::vector<ScratchpadUse> uses;
  int64_t calls = 0;
};

struct OffloadOptions {
  bool folds_scales = true;
  bool unfolds_windows = true;  // For an accelerator that has only matrix products.
  bool saves_ram = false;       // Whether layers are joined for the least main memory.
};

struct Offloaded {
  Graph graph;
  std::vector<NearMiss> near_misses;
  int64_t macs = 0;
  ScratchpadPlan scratchpad;
};

/// As for a chip's dot products, and also for pools if the accelerator has one for integers.
Graph make_signed(const Graph& graph, const accelerator::Accelerator& accelerator);

/// Comes after isolate_reductions, compose_views and fold_constants, and leaves views to compose.
/// With `folds_scales` it may do as fold_scales does, so that a primitive takes a longer epilogue.
Offloaded offload(const Graph& graph, const accelerator::Accelerator& accelerator,
                  const Evaluator& evaluate, const OffloadOptions& options);

/// The same calls, with two outputs for each in the place of the graph's: what it gives, and what
/// its meaning gives for the same operands. The first is named "primitive:layer".
Graph calls_and_meanings(const Graph& graph, const accelerator::Accelerator& accelerator,
                         const Evaluator& evaluate, const OffloadOptions& options);

/// Runs the CPU's kernels beside a call that does not need them, between its start and its wait.
Program overlap_calls(Program program);

/// The calls of `primitive` that do what `loops` does. Throws Error, with the reason, if none do.
Stmt tensorize(const InnerLoops& loops, const accelerator::Accelerator& accelerator,
               const std::string& primitive, const Evaluator& evaluate);

}  // namespace plait
