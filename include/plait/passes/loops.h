// Passes on TIR. Each one's file opens with an example.
#pragma once

#include <string>
#include <vector>

#include "plait/ir/program.h"
#include "plait/passes/graph.h"
#include "plait/passes/schedule.h"
#include "plait/target/machine.h"

namespace plait {

/// A group after lowering. Its body uses the program's own buffers.
struct LoweredGroup {
  std::string tensor;
  std::vector<std::string> ops;
  Stmt body;
};

struct ByHand {
  Schedules schedules;
  Tensorizer tensorize;
};

struct LoweredProgram {
  std::vector<LoweredGroup> groups;
  std::string schedule;  // Every kernel's and nest's, as text.
  int64_t tensorized_macs = 0;
};

/// Builds each nest's loops: as `by_hand` says, or else automatically, or plainly if there are no
/// `options`.
LoweredProgram lower_groups(const std::vector<Group>& groups,
                            const std::optional<ScheduleOptions>& options, const ByHand& by_hand);

/// Nests that do not depend on each other, as one body. If any is parallel, each other is one task.
Stmt join_independent(std::vector<Stmt> nests);
/// Parts that run one after another. If any is parallel, threads meet between them.
Stmt join_in_turn(const std::vector<Stmt>& parts);
/// Whether it holds a Parallel loop.
bool uses_threads(const Stmt& stmt);

/// Where a constant's elements are in the buffer that took its place.
struct Packing {
  std::weak_ptr<std::byte> original;
  Buffer packed;
  Var element;  // A position in the original.
  Index offset;
};

struct PackedGroups {
  std::vector<LoweredGroup> groups;
  /// Those that can be undone.
  std::vector<Packing> packings;
};

PackedGroups pack_weights(std::vector<LoweredGroup> groups, const Evaluator& evaluate,
                          DotUnit unit = DotUnit::None);

/// The kernels and calls of a program, with scratch for `threads` workers.
Program outline_kernels(const std::vector<LoweredGroup>& groups, const Machine& machine,
                        int threads, const SizeTable& sizes = {});

Stmt inline_matrices(const Stmt& stmt);
Stmt partition_loops(const Stmt& stmt);
/// Of a kernel, which starts by loading its sizes. A tile has at most about `most_copies` versions.
Stmt version_tiles(const Stmt& stmt, int64_t most_copies);
Stmt clip_loops(const Stmt& stmt);
/// Required: afterwards no vector loop holds a Prefetch.
Stmt place_prefetches(const Stmt& stmt, const Machine& machine);
Stmt unroll_loops(const Stmt& stmt);
Stmt shorten_tails(const Stmt& stmt);
Kernel distribute_tasks(Kernel kernel);

}  // namespace plait
