// A schedule is a list of steps, and `lower` is the only code that builds loops.
//
//   out[i, j] = max(acc[i, j], 0)          split(out, j, j.o, j.i, 16)    for i, j.o:
//   acc[i, j] = sum(k: a[i, k] * b[k, j])  vectorize(out, j.i)              acc[0..16] = 0
//                                          compute_at(acc, out, j.o)        for k: acc[0..16] += ..
//                                          reorder(acc, k, j)               out[i, 16*j.o..] = ..
//                                          vectorize(acc, j)
//
// A stage starts with one loop for each axis, named after it, and reduction axes last. Each loop
// covers only the part of the stage that is read inside the loop where the stage is computed.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "plait/passes/nest.h"
#include "plait/target/machine.h"

namespace plait {

/// A nest as stages with distinct names, producers first. The last is stored at `target`, which is
/// in terms of its axes, and does not reduce; the others get buffers of their own.
struct Stages {
  std::vector<Tensor> tensors;
  Address target;
  bool is_ordered = false;
  /// Conditions on data, in terms of the last stage's axes. A point that fails one keeps what the
  /// target holds, and nothing is computed for it.
  Conditions gate;
  /// The nest's, in terms of the last stage's axes.
  Conditions domain;
};

/// "out" stores. "acc" is its reduction, over the same axes, and "lhs" and "rhs" are the factors
/// of a sum of products. Axes are named i0, i1, ... by falling stride in the target, and r0, r1,
/// ... A transform has "element", "columns", "acc" and "out". The factors are left narrow where
/// `dot` can take them so. The nest may use the variables of loops around it.
Stages form_stages(const Nest& nest, VectorDot dot = VectorDot::None);

namespace step {

/// `factor` need not divide the loop.
struct Split {
  std::string stage, loop, outer, inner;
  int64_t factor;
};
/// The two loops are adjacent.
struct Fuse {
  std::string stage, outer, inner, fused;
};
/// The named loops take each other's positions, outermost first.
struct Reorder {
  std::string stage;
  std::vector<std::string> loops;
};
/// The innermost loop, of at most 64 iterations.
struct Vectorize {
  std::string stage, loop;
};
struct Unroll {
  std::string stage, loop;
};
/// A loop of a reduction, just outside the innermost, that one dot-product instruction covers.
struct Dot {
  std::string stage, loop;
};
/// Outermost loops of the last stage, with every other stage stored inside them.
struct Parallel {
  std::string stage, loop;
};
/// Computes the stage, which does not reduce, wherever it is read.
struct Inline {
  std::string stage;
};
/// The default is before every loop.
struct ComputeAt {
  std::string stage, consumer, loop;
};
/// The default is where it is computed. If it is computed one loop further in, through a window
/// that slides forward, its buffer becomes a ring and each element is computed once.
struct StoreAt {
  std::string stage, consumer, loop;
};
/// Splits the reduction axis `loop` by `factor`. A new stage, `partial`, keeps the inner part as
/// its axis `inner` and reduces over the rest; `stage` then reduces over `inner` alone.
struct RFactor {
  std::string stage, loop, partial, inner;
  int64_t factor;
};
/// A new stage, `name`, reduces over `factor` steps of `loop`, and over the loops inside it.
/// `stage` keeps the loops outside, and its `loop` then counts those runs.
struct Subtotal {
  std::string stage, loop, name;
  int64_t factor;
};
/// A new stage, `name`, copies what `stage` reads of a buffer or of another stage. If that is one
/// element at each point, the copy has the axes that it uses. Otherwise it has the source's.
struct CacheRead {
  std::string stage, source, name;
};
/// A new stage, `name`, does the work, and `stage` copies from it.
struct CacheWrite {
  std::string stage, name;
};
/// While the stage touches `source`, the cache fetches what it will touch `distance` iterations of
/// `loop` later. The source is a buffer that is not constant, or "out" for the target.
struct Prefetch {
  std::string stage, source, loop;
  int64_t distance;
};
/// While tiles share one panel of the stage's weights, each fetches a part of the next panel.
struct PrefetchWeights {
  std::string stage;
};
/// The loops from `loop` inward become calls of an accelerator's primitive.
struct Tensorize {
  std::string stage, loop, primitive;
};

}  // namespace step

using Step = std::variant<step::Split, step::Fuse, step::Reorder, step::Vectorize, step::Unroll,
                          step::Dot, step::Parallel, step::Inline, step::ComputeAt, step::StoreAt,
                          step::RFactor, step::Subtotal, step::CacheRead, step::CacheWrite,
                          step::Prefetch, step::PrefetchWeights, step::Tensorize>;
using Schedule = std::vector<Step>;

/// Such as "split(out, i1, i1.o, i1.i, 16)".
std::string to_string(const Step& step);

/// By the name of a nest, or by kKernelPrefix and the name of a kernel's last layer.
using Schedules = std::map<std::string, Schedule>;
inline constexpr std::string_view kKernelPrefix = "kernel ";
/// docs/schedules.md gives the text. Throws Error, with the line.
Schedules parse_schedules(std::string_view text);

/// Scalar loops, with each element finished before the next.
Schedule plain_schedule(const Stages& stages);

struct ScheduleOptions {
  Machine machine;
  int threads = 1;
  /// Whether pack_weights will give constants the order that the loops read them in.
  bool packs_weights = true;
  /// Whether the generator keeps a tile in vector registers, and shuffles those. C does not.
  bool shuffles = false;
  bool prefetches = false;
  /// Which tile to take, counting from the one with the best estimate.
  size_t runner_up = 0;
};
/// Only the parallel steps depend on `threads`, so the results never do.
Schedule auto_schedule(const Stages& stages, const ScheduleOptions& options);

struct ScheduledStages {
  Stages stages;
  Schedule schedule;
};
/// For a sum of products of bytes, on a machine with a DotUnit. None for any other nest.
std::optional<ScheduledStages> schedule_for_dot_unit(const Stages& stages, const Machine& machine);

/// What the inner loops of a stage do, in terms of the loops around them.
struct InnerLoops {
  Nest nest;
  Conditions guards;  // Where a point exists, and a term counts.
  /// Whether its reduction goes on from what the target holds.
  bool continues = false;
};
/// Gives the calls of a primitive that do the same, or throws Error.
using Tensorizer = std::function<Stmt(const InnerLoops&, const std::string& primitive)>;

/// Throws Error, naming the step or the stage, for a schedule that could change the result.
Stmt lower(const Stages& stages, const Schedule& schedule, const Tensorizer& tensorize = {});

}  // namespace plait
