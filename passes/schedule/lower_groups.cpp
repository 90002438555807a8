// Picks each nest's scheduler, and joins the loops that come of them into one body for each group.
#include <algorithm>
#include <ranges>

#include "analysis/access.h"
#include "plait/passes/loops.h"
#include "schedule/transpose_schedule.h"

namespace plait {
namespace {

// Less is done before another core could be told of it.
constexpr int64_t kMinParallelPoints = 8192;

ScheduledStages schedule(const Nest& nest, const std::optional<ScheduleOptions>& options) {
  const Stages stages = form_stages(nest, options ? options->machine.vector_dot : VectorDot::None);
  if (!options) return {stages, plain_schedule(stages)};
  if (auto dots = schedule_for_dot_unit(stages, options->machine.dot_unit)) return *dots;
  if (auto squares = schedule_transposition(stages, *options)) return *squares;
  return {stages, auto_schedule(stages, *options)};
}

std::vector<Stmt> lower_nests(const Group& group, const std::optional<ScheduleOptions>& options) {
  std::vector<Stmt> nests;
  for (const Nest& nest : group.nests) {
    const auto [stages, steps] = schedule(nest, options);
    const Stmt loops = lower(stages, steps);
    const Expr reduction = find_reduction(nest.value);
    nests.push_back(reduction && is_transform(reduction) ? inline_matrices(loops) : loops);
  }
  return nests;
}

// Threads share the blocks, so each nest is scheduled for one.
Stmt lower_chain(const Group& group, const VarSet& blocks, std::optional<ScheduleOptions> options) {
  const bool has_threads = options && std::exchange(options->threads, 1) > 1;
  Stmt body = block(lower_nests(group, options));
  std::vector<Buffer> locals;
  int64_t points = 0;
  for (const Nest& nest : group.nests) {
    points += element_count(extents_of(nest.axes)) * element_count(extents_of(blocks));
    const Buffer& buffer = nest.target.buffer;
    if (buffer->space != Space::Local || std::ranges::count(locals, buffer) > 0) continue;
    locals.push_back(buffer);
    body = allocate(buffer, body);
  }
  const bool is_parallel = has_threads && points >= kMinParallelPoints;
  for (const Var& var : std::views::reverse(blocks)) {
    body = loop(var, is_parallel ? LoopKind::Parallel : LoopKind::Serial, body);
  }
  return body;
}

}  // namespace

std::vector<LoweredGroup> lower_groups(const std::vector<Group>& groups,
                                       const std::optional<ScheduleOptions>& options) {
  std::vector<LoweredGroup> lowered;
  lowered.reserve(groups.size());
  for (const Group& group : groups) {
    lowered.push_back({group.tensor, group.ops,
                       group.blocks ? lower_chain(group, *group.blocks, options)
                                    : join_independent(lower_nests(group, options))});
  }
  return lowered;
}

}  // namespace plait
