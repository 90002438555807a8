// Layers that run together, so that what one makes stays in the scratchpad for the next.
//
// A run is cut into bands of rows, each of which goes through all its layers. Rows that two bands
// need are computed twice. A run of one band has every tensor whole.
#pragma once

#include <optional>
#include <span>
#include <unordered_set>

#include "offload/transfers.h"
#include "plait/passes/offload.h"

namespace plait::accelerator {

/// A pipelined match. Layers that use one tensor have one buffer for it.
struct DeviceLayer {
  Match match;
  Homes homes;

  const Buffer& result() const { return homes.at(match.primitive->result().symbol).start.buffer; }
};

/// Whether a run could take it: all its tensors are in memories, and no tile needs filling out.
bool can_join(const Match& match);

struct RunShape {
  int64_t bands = 1;
  /// A layer with more bytes of constants takes them in several calls, if its layouts allow.
  int64_t slab_bytes = INT64_MAX;
  bool keeps_constants = false;  // From one band to the next.
};

/// Bytes of a memory that hold one thing from one step to another.
struct Block {
  std::shared_ptr<const Memory> memory;
  std::string name;
  int64_t bytes = 0, alignment = 1;
  size_t first = 0, last = 0;

  struct Move {
    Home home;
    std::vector<Tile::Range> box;
  };
  struct Store {
    Move move;
    size_t finished = 0;  // The step after which this part can go.
  };
  std::optional<Move> load;
  std::vector<Store> stores;
};

struct RunStep {
  struct Use {
    const Operand* operand;
    size_t block;
    int64_t offset;
  };
  const Match* match;
  Substitution sizes;
  std::vector<Use> uses;
  int64_t macs = 0;
};

struct RunSteps {
  std::vector<Block> blocks;
  std::vector<RunStep> steps;
  int64_t repeated_macs = 0;
};

/// None if the layers cannot be cut so. `stored` has the results that are needed outside.
std::optional<RunSteps> list_steps(std::span<const DeviceLayer> layers,
                                   const std::unordered_set<Buffer>& stored, const RunShape& shape);

/// Steps, with a place for each block and a time for each load.
struct Run {
  RunSteps work;
  std::vector<int64_t> offsets;
  std::vector<size_t> loaded;  // The step beside which, or for its first user before which.
  bool overlaps = false;       // Whether transfers run beside calls.
  Traffic traffic;

  Stmt build() const;
  void add_to(ScratchpadPlan& plan) const;
};
/// None if they do not fit.
std::optional<Run> place_blocks(RunSteps work);

/// Joins the Externs that are pipelined `layers`, by their kernels, into the cheapest runs. With
/// `saves_ram`, those that need the least main memory come first.
Graph join_layers(const Graph& graph, const std::unordered_map<const Kernel*, DeviceLayer>& layers,
                  bool saves_ram, ScratchpadPlan& plan);

}  // namespace plait::accelerator
