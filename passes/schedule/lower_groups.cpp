// Picks each nest's schedule, and joins the loops that come of them into one body for each group.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analysis/access.h"
#include "plait/ir/error.h"
#include "plait/passes/loops.h"
#include "plait/passes/work.h"
#include "schedule/parallel_loops.h"
#include "schedule/pixel_schedule.h"
#include "schedule/ring_positions.h"
#include "schedule/schedule_text.h"
#include "schedule/transpose_schedule.h"

namespace plait {
namespace {

ScheduledStages schedule(const Nest& nest, const std::optional<ScheduleOptions>& options) {
  const Stages stages = form_stages(nest, options ? options->machine.vector_dot : VectorDot::None);
  if (!options) return {stages, plain_schedule(stages)};
  if (!stages.gate.empty()) return {stages, auto_schedule(stages, *options)};
  const bool is_fixed = nest.domain.empty() && nest.value->sizes.empty();
  if (auto dots = is_fixed ? schedule_for_dot_unit(stages, options->machine) : std::nullopt)
    return *dots;
  if (auto squares = schedule_transposition(stages, *options)) return *squares;
  if (auto pixels = is_fixed ? schedule_pixels(stages, *options) : std::nullopt) return *pixels;
  return {stages, auto_schedule(stages, *options)};
}

template <class Kind>
bool has_step(const Schedule& steps) {
  return std::ranges::any_of(steps,
                             [](const Step& step) { return std::holds_alternative<Kind>(step); });
}

// Whether no loop is around it but a scan's, between whose steps threads can meet.
bool may_use_threads(const Nest& nest) {
  return std::ranges::all_of(
      nest.scopes, [](const auto& scope) { return !scope->var || scope->kind == LoopKind::Wave; });
}

// Over the loops around it, from `depth` on.
int64_t count_points(const Nest& nest, size_t depth = 0) {
  int64_t points = element_count(extents_of(nest.axes));
  for (const auto& scope : std::span(nest.scopes).subspan(depth)) {
    if (scope->var && !scope->value) points *= scope->var.extent();
  }
  return points;
}

// Builds the scopes of a group's nests around their loops.
class ScopeBuilder {
 public:
  explicit ScopeBuilder(const std::optional<ScheduleOptions>& options) : options_(options) {}

  Stmt build(std::span<const Nest> nests, std::span<const Stmt> loops, size_t depth = 0,
             std::optional<bool> shares = {}) const {
    const auto has_blocks = [&](const Nest& nest) {
      return nest.scopes.size() > depth && nest.scopes[depth]->kind == LoopKind::Parallel;
    };
    // A chain's whole and shorter blocks do not depend on each other.
    const bool is_blocks = std::ranges::all_of(nests, has_blocks);
    if (is_blocks && !shares) shares = repays_threads(nests, loops, depth);
    std::vector<Stmt> parts;
    for (size_t first = 0, end = 0; first < nests.size(); first = end) {
      end = first + 1;
      if (nests[first].scopes.size() == depth) {
        parts.push_back(loops[first]);
        continue;
      }
      const auto& scope = nests[first].scopes[depth];
      while (end < nests.size() && nests[end].scopes.size() > depth &&
             nests[end].scopes[depth] == scope)
        ++end;
      const Stmt body = build(nests.subspan(first, end - first), loops.subspan(first, end - first),
                              depth + 1, scope->kind == LoopKind::Ordered ? false : shares);
      parts.push_back(wrap(*scope, body, shares.value_or(false)));
    }
    return is_blocks ? block(parts) : join_in_turn(parts);
  }

 private:
  bool repays_threads(std::span<const Nest> nests, std::span<const Stmt> loops,
                      size_t depth) const {
    double cycles = 0;
    bool has_tasks = false;
    for (const Nest& nest : nests) {
      cycles += kCyclesToCompute * static_cast<double>(count_points(nest, depth));
      for (const auto& scope : nest.scopes)
        has_tasks |= scope->kind == LoopKind::Parallel && scope->var.extent() > 1;
    }
    return has_tasks && options_ && options_->threads > 1 &&
           options_->machine.repays_threads(cycles) &&
           invoked_buffers(block({loops.begin(), loops.end()})).empty();
  }

  static Stmt wrap(const Scope& scope, Stmt body, bool shares) {
    if (scope.first) body = block({scope.first, body});
    for (const Buffer& local : scope.locals) body = allocate(local, body);
    LoopKind kind = scope.kind;
    if (kind == LoopKind::Parallel && !shares) kind = LoopKind::Serial;
    if (kind == LoopKind::Wave && !uses_threads(body)) kind = LoopKind::Ordered;
    if (scope.var) {
      body = scope.value ? let(scope.var, *scope.value, body)
                         : loop(scope.var, 0, scope.end.value_or(scope.var.extent()), kind, body);
    }
    return guard(scope.conditions, body);
  }

  const std::optional<ScheduleOptions>& options_;
};

class GroupLowering {
 public:
  explicit GroupLowering(const ByHand& by_hand) : by_hand_(by_hand) {}

  LoweredProgram run(const std::vector<Group>& groups,
                     const std::optional<ScheduleOptions>& options) && {
    for (const Group& group : groups) {
      result_.schedule += group.schedule;
      result_.groups.push_back(
          {group.tensor, group.ops, group.body ? group.body : lower_group(group, options)});
    }
    for (const auto& [name, steps] : by_hand_.schedules) {
      if (name.starts_with(kKernelPrefix) || std::ranges::count(names_, name) > 0) continue;
      const bool has_calls =
          std::ranges::any_of(groups, [](const Group& group) { return !!group.body; });
      fail(ErrorKind::Value, "schedule: received the nest {}, expected one of [{}]{}", name,
           fmt::join(names_, ", "),
           has_calls
               ? "; a layer that is offloaded has no nest, unless the pass 'offload' is disabled"
               : "");
    }
    return std::move(result_);
  }

 private:
  Stmt lower_by_hand(const Nest& nest, const Stages& stages, const Schedule& steps) const try {
    if (!may_use_threads(nest) && has_step<step::Parallel>(steps)) {
      fail(ErrorKind::Value,
           "parallel: the nest runs once for each block of a chain, which threads share, or for "
           "each step of a long loop that may stop early");
    }
    return lower(stages, steps, by_hand_.tensorize);
  } catch (const Error& error) {
    fail(error.kind(), "schedule, nest {}: {}", names_.back(), error.what());
  }

  Stmt lower_nest(Nest nest, const std::string& tensor, std::optional<ScheduleOptions> options) {
    if (options && !may_use_threads(nest)) options->threads = 1;
    const Substitution positions = take_ring_positions(nest);
    const auto [stages, automatic] = schedule(nest, options);
    const auto given = by_hand_.schedules.find(names_.emplace_back(words_.take(tensor)));
    const bool is_given = given != by_hand_.schedules.end();
    const Schedule& steps = is_given ? given->second : automatic;
    const Stmt loops = is_given ? lower_by_hand(nest, stages, steps) : lower(stages, steps);
    result_.schedule += print_nest(names_.back(), stages, steps);
    if (has_step<step::Tensorize>(steps))
      result_.tensorized_macs += count_macs(nest.value) * count_points(nest);
    const Expr reduction = find_reduction(nest.value);
    return with_ring_positions(
        reduction && is_transform(reduction) ? inline_matrices(loops) : loops, positions);
  }

  Stmt lower_group(const Group& group, const std::optional<ScheduleOptions>& options) {
    std::vector<Stmt> loops;
    loops.reserve(group.nests.size());
    for (const Nest& nest : group.nests)
      loops.push_back(lower_nest(nest, nest.tensor.empty() ? group.tensor : nest.tensor, options));
    if (group.nests.empty() || group.nests[0].scopes.empty()) return join_independent(loops);
    return ScopeBuilder(options).build(group.nests, loops);
  }

  const ByHand& by_hand_;
  Words words_{'.'};
  std::vector<std::string> names_;  // Of the nests so far.
  LoweredProgram result_;
};

}  // namespace

LoweredProgram lower_groups(const std::vector<Group>& groups,
                            const std::optional<ScheduleOptions>& options, const ByHand& by_hand) {
  return GroupLowering(by_hand).run(groups, options);
}

}  // namespace plait
