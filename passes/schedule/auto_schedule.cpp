// Writes the steps that put a register tile (tile.h) inside loops ordered for cache and threads.
//
// For a convolution over (h, w, c) that is: for h, w.o, c.o { start the tile; for each tap and
// input channel { update w.i by c.v vectors }; apply the epilogue and store the tile }.
#include <algorithm>

#include "analysis/access.h"
#include "plait/ir/rewrite.h"
#include "schedule/prefetches.h"
#include "schedule/runs.h"
#include "schedule/schedule_text.h"
#include "schedule/tile.h"
#include "schedule/transform_schedule.h"

namespace plait {
namespace {

// Enough for a thread that falls behind to lose only a small share.
constexpr int64_t kTasksPerThread = 16;
constexpr int64_t kMaxUnrolledUpdates = 96;
// A shorter nest would not win back the time that more code takes to compile.
constexpr double kMinUnrolledCycles = 1e6;
// So many tiles repay fetching a run of a panel, and their totals still fit the first-level cache.
constexpr int64_t kTilesInBand = 32;
// The hardware does not follow a jump, and takes a few lines to notice the run after it.
constexpr int64_t kMaxShortRun = 16;
constexpr int64_t kRunsAhead = 4;
constexpr int64_t kMinPrefetchedWeights = 1024;

// A loop of "out" that is outside the tile.
struct OuterLoop {
  std::string name;
  Var axis;
  int64_t extent;  // The usual one.
};

class Scheduler {
 public:
  Scheduler(const Stages& stages, const ScheduleOptions& options)
      : stages_(stages),
        options_(options),
        pattern_(stages, options.machine.vector_dot),
        tile_(choose_tile(pattern_, options)) {}

  Schedule write() {
    if (!tile_.vector_axis) return {};
    for (const Operand& operand : pattern_.operands) {
      if (!operand.stage.empty() && !is_staged(operand))
        steps_.emplace_back(step::Inline{operand.stage});
    }
    tile_result();
    share_among_threads();
    if (sums_lanes()) {
      reduce_across_lanes();
    } else if (!pattern_.blocks.empty()) {
      accumulate_blocks();
    } else if (!pattern_.reduced.empty()) {
      accumulate({"acc", in_reduction_order(pattern_.reduced)}, tile_.vector_axis.name());
    }
    for (const Operand& operand : tile_.staged) stage_ahead(operand);
    if (pattern_.reduced.empty() && !prefetch_next_block()) prefetch_short_runs();
    return std::move(steps_);
  }

 private:
  bool sums_lanes() const { return tile_.sums_lanes(pattern_); }
  bool is_staged(const Operand& operand) const {
    return std::ranges::count(tile_.staged, operand.stage, &Operand::stage) > 0;
  }

  // An operand that every row of a tile shares, such as a panel of weights, stays in cache from one
  // tile to the next only if its own loops are outermost. That is needless when all of it fits.
  Expr operand_to_keep_in_cache() const {
    if (tile_.banded) return tile_.banded;
    for (const Operand& operand : pattern_.operands) {
      const Expr& value = operand.value;
      if (!tile_.row_axis || depends_on(value, tile_.row_axis) ||
          !depends_on(value, tile_.vector_axis))
        continue;
      const double bytes = pattern_.points(pattern_.axes_of(value)) * byte_size(value->dtype);
      if (is_staged(operand) || 2 * bytes > static_cast<double>(options_.machine.caches.l2_bytes))
        return value;
    }
    return {};
  }

  // In a transposition, walking the source's own axis next uses up each cache line that is fetched.
  Var contiguous_axis_of_strided_load() const {
    for (const Expr& load : find_all(pattern_.epilogue, ExprKind::Load)) {
      const Index& offset = load->indices[0];
      if (std::abs(offset.stride(tile_.vector_axis).value_or(0)) < tile_.lanes) continue;
      for (const Var& axis : pattern_.axes) {
        if (offset.stride(axis) == 1) return axis;
      }
    }
    return {};
  }

  void tile_result() {
    for (const Var& axis : pattern_.axes) {
      int64_t size = axis == tile_.row_axis ? tile_.rows : 0;
      if (axis == tile_.column_axis) size = tile_.columns;
      if (axis == tile_.vector_axis) size = tile_.vectors * tile_.lanes;
      const std::string& name = axis.name();
      if (size > 0) steps_.emplace_back(step::Split{"out", name, name + ".o", name + ".i", size});
      const int64_t extent = pattern_.extent(axis);
      outer_.push_back(size > 0 ? OuterLoop{name + ".o", axis, ceil_div(extent, size)}
                                : OuterLoop{name, axis, extent});
    }
    if (const Expr kept = operand_to_keep_in_cache()) {
      std::ranges::stable_partition(
          outer_, [&](const OuterLoop& loop) { return depends_on(kept, loop.axis); });
    } else if (pattern_.reduced.empty()) {
      const Var next = contiguous_axis_of_strided_load();
      std::ranges::stable_partition(outer_,
                                    [&](const OuterLoop& loop) { return loop.axis != next; });
    }
    std::vector<std::string> order;
    order.reserve(outer_.size());
    for (const OuterLoop& loop : outer_) order.push_back(loop.name);
    finish_with_tile("out", order, unrolled_loops(".i"),
                     sums_lanes() ? "" : tile_.vector_axis.name() + ".i");
  }

  // Those of the tile's rows and columns.
  std::vector<std::string> unrolled_loops(const char* suffix) const {
    std::vector<std::string> loops;
    for (const Var& axis : {tile_.row_axis, tile_.column_axis}) {
      if (axis) loops.push_back(axis.name() + suffix);
    }
    return loops;
  }

  // Orders a stage's loops as `order`, then the tile's rows, vectors, `terms` and lanes.
  void finish_with_tile(const std::string& stage, std::vector<std::string> order,
                        const std::vector<std::string>& rows, const std::string& columns,
                        const std::string& terms = "") {
    order.insert(order.end(), rows.begin(), rows.end());
    if (!columns.empty()) {
      steps_.emplace_back(step::Split{stage, columns, columns + ".v", columns + ".l", tile_.lanes});
      order.push_back(columns + ".v");
      if (!terms.empty()) order.push_back(terms);
      order.push_back(columns + ".l");
    }
    steps_.emplace_back(step::Reorder{stage, order});
    if (!terms.empty()) steps_.emplace_back(step::Dot{stage, terms});
    for (const std::string& loop : rows) steps_.emplace_back(step::Unroll{stage, loop});
    if (!columns.empty()) {
      steps_.emplace_back(step::Unroll{stage, columns + ".v"});
      steps_.emplace_back(step::Vectorize{stage, columns + ".l"});
    }
  }

  // How many of the outer loops something that uses `axes` must be inside.
  size_t depth_of(const VarSet& axes) const {
    size_t depth = 1;
    for (size_t i = 0; i < outer_.size(); ++i) {
      if (contains(axes, outer_[i].axis)) depth = i + 1;
    }
    return depth;
  }

  // Makes two of one outer loop. The inner has `chunk` steps.
  void split_outer(size_t depth, const char* outer, const char* inner, int64_t chunk) {
    const OuterLoop whole = outer_[depth];
    outer_[depth] = {whole.name + inner, whole.axis, chunk};
    outer_.insert(outer_.begin() + static_cast<int64_t>(depth),
                  {whole.name + outer, whole.axis, ceil_div(whole.extent, chunk)});
    steps_.emplace_back(
        step::Split{"out", whole.name, outer_[depth].name, outer_[depth + 1].name, chunk});
  }

  void share_among_threads() {
    if (options_.threads == 1 || !options_.machine.repays_threads(tile_.cycles)) return;
    size_t staging_depth = tile_.banded ? depth_of(tile_.banded->vars) : outer_.size();
    for (const Operand& operand : tile_.staged)
      staging_depth = std::min(staging_depth, depth_of(operand.value->vars));
    int64_t tasks = 1;
    for (; parallel_depth_ < outer_.size(); ++parallel_depth_) {
      // Each task further in would stage or fetch the same operand again.
      const bool restages = parallel_depth_ >= staging_depth;
      const int64_t wanted = options_.threads * (restages ? 1 : kTasksPerThread);
      if (tasks >= wanted) return;
      const OuterLoop whole = outer_[parallel_depth_];
      const int64_t chunk = ceil_div(whole.extent, ceil_div(wanted, tasks));
      const bool is_too_fine =
          tile_.cycles < options_.machine.costs.task * static_cast<double>(tasks * whole.extent);
      if (chunk > 1 && (restages || is_too_fine)) {
        split_outer(parallel_depth_, ".task", ".each", chunk);
        steps_.emplace_back(step::Parallel{"out", outer_[parallel_depth_++].name});
        return;
      }
      steps_.emplace_back(step::Parallel{"out", whole.name});
      tasks *= whole.extent;
    }
  }

  // How many of the outer loops are outside a band of tiles that share their panel.
  size_t form_band() {
    const size_t least =
        std::max({depth_of(tile_.banded->vars), depth_of(pattern_.gated_axes()), parallel_depth_});
    size_t depth = outer_.size();
    int64_t room = kTilesInBand;
    const auto fits = [&](const OuterLoop& loop) {
      return loop.extent <= room && !pattern_.is_free(loop.axis);
    };
    for (; depth > least && fits(outer_[depth - 1]); --depth) room /= outer_[depth - 1].extent;
    if (depth > least && room > 1) {
      const int64_t extent = outer_[depth - 1].extent;
      split_outer(depth - 1, ".band", ".tile", ceil_div(extent, ceil_div(extent, room)));
    }
    return depth;
  }

  // Axes that padding depends on go outermost, so that its tests do too. The rest follow the
  // strides of the operand that cannot be repacked, after those that have none, as in a ring.
  std::vector<Var> in_reduction_order(std::vector<Var> axes) const {
    VarSet tested;
    std::vector<Index> offsets;
    for (const Index& condition : pattern_.conditions) insert_all(tested, condition.vars());
    for (const Operand& operand : pattern_.operands) {
      visit(operand.value, [&](const Expr& node) {
        if (node->kind == ExprKind::Load && !is_constant(node)) offsets.push_back(node->indices[0]);
        if (node->kind != ExprKind::If) return;
        for (const Index& condition : node->indices) {
          if (condition.vars().size() > 1) insert_all(tested, condition.vars());
        }
      });
    }
    std::ranges::stable_sort(axes, std::greater{}, [&](const Var& axis) {
      const int64_t stride = offsets.empty() ? 0 : offsets[0].stride(axis).value_or(INT64_MAX);
      return std::tuple(axis != pattern_.grouped, contains(tested, axis), std::abs(stride));
    });
    return axes;
  }

  std::vector<Var> axes_outside_tile() const {
    std::vector<Var> axes = pattern_.axes;
    std::erase_if(axes, [&](const Var& axis) {
      return axis == tile_.row_axis || axis == tile_.vector_axis || axis == tile_.column_axis;
    });
    return axes;
  }

  // Only the terms are summed in registers. The totals of a long sum cover a band, if there is one.
  void accumulate(const SumLevel& whole, const std::string& columns) {
    const bool is_cut = tile_.banded || needs_runs(pattern_.reduction, whole.loops);
    const std::vector<SumLevel> levels = is_cut ? cut_into_runs(whole, steps_) : std::vector{whole};
    const size_t depth = tile_.banded ? form_band() : outer_.size();
    if (depth > 0) steps_.emplace_back(step::ComputeAt{whole.stage, "out", outer_[depth - 1].name});
    for (size_t i = 1; i < levels.size(); ++i) {
      const SumLevel& total = levels[i - 1];
      const std::string each_tile = add_subtotals(total, columns);
      steps_.emplace_back(
          step::ComputeAt{levels[i].stage, total.stage,
                          i + 1 == levels.size() ? each_tile : total.loops.back().name()});
    }
    add_terms(levels.back().stage, levels.back().loops, columns);
  }

  void accumulate_blocks() {
    const std::string& columns = tile_.vector_axis.name();
    steps_.emplace_back(step::ComputeAt{"acc", "out", outer_.back().name});
    steps_.emplace_back(
        step::ComputeAt{"block", "acc", add_subtotals({"acc", pattern_.blocks}, columns)});
    std::vector<Var> loops = pattern_.blocks;
    std::ranges::copy(in_reduction_order(pattern_.reduction->axes), std::back_inserter(loops));
    add_terms("block", loops, columns);
  }

  // Gives the loop just outside the tile.
  std::string add_subtotals(const SumLevel& total, const std::string& columns) {
    std::vector<std::string> order = names_of(total.loops);
    for (const Var& axis : axes_outside_tile()) order.push_back(axis.name());
    std::vector<std::string> rows = unrolled_loops("");
    if (tile_.row_axis) {
      const std::string& name = tile_.row_axis.name();
      rows[0] = name + ".i";
      order.push_back(name + ".o");
      steps_.emplace_back(step::Split{total.stage, name, order.back(), rows[0], tile_.rows});
    }
    finish_with_tile(total.stage, order, rows, columns);
    return order.back();
  }

  void add_terms(const std::string& stage, const std::vector<Var>& reduced,
                 const std::string& columns) {
    std::vector<Var> order = axes_outside_tile();
    order.insert(order.end(), reduced.begin(), reduced.end());
    std::vector<std::string> names = names_of(order);
    std::string terms;
    if (pattern_.grouped) {
      const std::string& name = pattern_.grouped.name();
      terms = name + ".t";
      names.back() = name + ".o";
      steps_.emplace_back(step::Split{stage, name, names.back(), terms, pattern_.terms});
    }
    finish_with_tile(stage, names, unrolled_loops(""), columns, terms);
    if (!reduced.empty()) prefetch_weights(stage);
    if (!reduced.empty() && !is_fallback(pattern_.gate) && lengths_of(pattern_.reduced).is_fixed())
      unroll_steps(stage, names.back(), reduced.back().extent() / pattern_.terms);
  }

  void prefetch_weights(const std::string& stage) {
    const auto is_weights = [&](const Operand& operand) {
      const Expr& value = operand.value;
      return is_constant(value) && !is_staged(operand) &&
             element_count(extents_of(value->vars)) * byte_size(value->dtype) >=
                 kMinPrefetchedWeights;
    };
    if (options_.prefetches && is_contraction(pattern_.reduction) &&
        std::ranges::any_of(pattern_.operands, is_weights)) {
      steps_.emplace_back(step::PrefetchWeights{stage});
    }
  }

  // The slowest layer of a chain has the time to fetch the next block of what the chain reads.
  bool prefetch_next_block() {
    const auto is_slow = [](const Expr& node) {
      return node->op >= Op::Exp && node->op <= Op::Cos;
    };
    if (parallel_depth_ > 0 ||
        std::ranges::none_of(find_all(pattern_.epilogue, ExprKind::Apply), is_slow))
      return false;
    const OuterLoop& first = outer_.front();
    const auto is_block = [&](const Address& address) {
      const int64_t size = address.offset.stride(first.axis).value_or(0) * first.axis.extent();
      return address.offset.stride(tile_.vector_axis) == 1 &&
             size * byte_size(address.buffer->dtype) <= options_.machine.caches.l1_bytes &&
             std::ranges::any_of(address.offset.vars(), [&](const Var& var) {
               return !contains(pattern_.axes, var) && address.offset.stride(var) == size;
             });
    };
    const size_t before = steps_.size();
    if (first.extent > 1 && !pattern_.is_free(first.axis))
      prefetch_large({"out", "", first.name, first.extent}, is_block, stages_, options_, steps_);
    return steps_.size() > before;
  }

  // Short rows that are read side by side look like no stream to the hardware.
  void prefetch_next_rows(const std::string& stage) {
    if (!tile_.row_axis || pattern_.operands.size() > 1 || pattern_.is_free(tile_.row_axis) ||
        tile_.row_axis.extent() <= kRunsAhead * tile_.rows)
      return;
    const auto is_short = [&](const Address& address) {
      const int64_t row =
          address.offset.stride(tile_.row_axis).value_or(0) * byte_size(address.buffer->dtype);
      return address.offset.stride(tile_.vector_axis) == 1 && row > 0 &&
             row < kMaxShortRun * kAlignment * 2;
    };
    Schedule hints;
    const auto loop =
        std::ranges::find(outer_.rbegin(), outer_.rend(), tile_.row_axis, &OuterLoop::axis);
    prefetch_large({"acc", "", loop->name, 2}, is_short, stages_, options_, hints);
    for (Step& hint : hints)
      std::get<step::Prefetch>(steps_.emplace_back(std::move(hint))).stage = stage;
  }

  void prefetch_short_runs() {
    std::vector<OuterLoop> loops = outer_;
    std::erase_if(loops, [](const OuterLoop& loop) { return loop.extent == 1; });
    if (loops.size() < 2 || loops.back().extent > kMaxShortRun || tile_.vectors > 1) return;
    prefetch_runs("out", tile_.vector_axis, loops[loops.size() - 2].name);
  }

  void prefetch_runs(const std::string& stage, const Var& lanes, const std::string& loop) {
    const auto is_run = [&](const Address& address) { return address.offset.stride(lanes) == 1; };
    prefetch_large({stage, "", loop, kRunsAhead}, is_run, stages_, options_, steps_);
  }

  void unroll_steps(const std::string& stage, const std::string& loop, int64_t steps) {
    const int64_t updates = tile_.rows * tile_.vectors * tile_.columns;
    // A short innermost loop, such as a row of taps, shares its loads once it is unrolled.
    if (steps <= 8 && steps * updates <= kMaxUnrolledUpdates) {
      steps_.emplace_back(step::Unroll{stage, loop});
      return;
    }
    // Counting a long one and moving its pointers takes issue slots that the products need.
    const int64_t factor = updates <= 12 ? 4 : 2;
    if (!options_.shuffles || tile_.cycles < kMinUnrolledCycles || steps % factor != 0) return;
    steps_.emplace_back(step::Split{stage, loop, loop + ".n", loop + ".u", factor});
    steps_.emplace_back(step::Unroll{stage, loop + ".u"});
  }

  void reduce_across_lanes() {
    const Var& axis = tile_.vector_axis;
    const int64_t width = std::max<int64_t>(tile_.vectors * tile_.lanes, 2);
    steps_.emplace_back(step::RFactor{"acc", axis.name(), "partial", "lane", width});
    std::vector<Var> remaining = in_reduction_order(pattern_.reduced);
    std::ranges::replace(remaining, axis, runs_of(axis, width));
    std::erase_if(remaining, [](const Var& loop) { return loop.extent() == 1; });
    accumulate({"partial", remaining}, "lane");
    if (!needs_runs(pattern_.reduction, remaining)) prefetch_next_rows("partial");
    accumulate({"acc", {}}, "lane");
  }

  void stage_ahead(const Operand& operand) {
    const std::string& stage = operand.stage;
    const size_t depth = std::max(depth_of(operand.value->vars), parallel_depth_);
    steps_.emplace_back(step::ComputeAt{stage, "out", outer_[depth - 1].name});
    const std::vector<Var> own = pattern_.axes_of(operand.value);
    if (own.empty()) return;
    Var lanes = cheapest_axis(operand.value, own, tile_.lanes);
    if (contains(own, tile_.vector_axis)) lanes = tile_.vector_axis;
    int64_t width = tile_.lanes;
    if (contains(own, pattern_.grouped) && !is_constant(operand.value)) {
      lanes = pattern_.grouped;
      width *= pattern_.terms;
    }
    std::vector<Var> order;
    for (const std::vector<Var>& axes : {pattern_.axes, in_reduction_order(pattern_.reduced)}) {
      std::ranges::copy_if(axes, std::back_inserter(order), [&](const Var& axis) {
        return axis != lanes && depends_on(operand.value, axis);
      });
    }
    order.push_back(lanes);
    const Var rows = options_.shuffles && !pattern_.grouped
                         ? axis_of_squares(operand.value, own, lanes, width)
                         : Var();
    if (rows) return stage_in_squares(operand, order, rows);
    const std::string& name = lanes.name();
    steps_.emplace_back(step::Reorder{stage, names_of(order)});
    steps_.emplace_back(step::Split{stage, name, name + ".v", name + ".l", width});
    steps_.emplace_back(step::Vectorize{stage, name + ".l"});
    if (order.size() > 1 && ceil_div(lanes.extent(), width) <= kMaxShortRun)
      prefetch_runs(stage, lanes, order[order.size() - 2].name());
  }

  // The source lies along `rows`, and the stage along the last of `order`.
  void stage_in_squares(const Operand& operand, std::vector<Var> order, const Var& rows) {
    const std::string& stage = operand.stage;
    const std::string square = stage + ".square";
    const std::string column = order.back().name();
    const std::string& row = rows.name();
    order.pop_back();
    std::erase(order, rows);
    std::vector<std::string> outer = names_of(order);
    std::vector<std::string> inner = outer;
    outer.insert(outer.end(), {column + ".v", row + ".o", row + ".i", column + ".l"});
    inner.insert(inner.end(), {column, row});
    steps_.insert(
        steps_.end(),
        {step::CacheRead{stage, name_sources(stages_).at(operand.value->buffer), square},
         step::Split{stage, column, column + ".v", column + ".l", tile_.lanes},
         step::Split{stage, row, row + ".o", row + ".i", tile_.lanes}, step::Reorder{stage, outer},
         step::Unroll{stage, row + ".i"}, step::Vectorize{stage, column + ".l"},
         step::ComputeAt{square, stage, row + ".o"}, step::Reorder{square, inner},
         step::Unroll{square, column}, step::Vectorize{square, row}});
  }

  const Stages& stages_;
  const ScheduleOptions& options_;
  Pattern pattern_;
  Tile tile_;
  std::vector<OuterLoop> outer_;
  size_t parallel_depth_ = 0;
  Schedule steps_;
};

}  // namespace

Schedule plain_schedule(const Stages& stages) {
  const Tensor& result = stages.tensors.back();
  Schedule steps;
  for (const Tensor& stage : stages.tensors) {
    if (stage == result) continue;
    if (!stage->body->has_reduce) {
      steps.emplace_back(step::Inline{stage->name});
      continue;
    }
    if (const Expr& sum = stage->body; needs_runs(sum, sum->axes)) {
      const std::vector<SumLevel> levels = cut_into_runs({stage->name, sum->axes}, steps);
      for (size_t i = 1; i < levels.size(); ++i) {
        const auto& [total, loops] = levels[i - 1];
        steps.emplace_back(step::ComputeAt{levels[i].stage, total, loops.back().name()});
      }
    }
    if (!result->axes.empty())
      steps.emplace_back(step::ComputeAt{stage->name, result->name, result->axes.back().name()});
  }
  return steps;
}

Schedule auto_schedule(const Stages& stages, const ScheduleOptions& options) {
  if (stages.is_ordered) return plain_schedule(stages);
  const bool has_blocks = std::ranges::count(stages.tensors, "block", &TensorNode::name) > 0;
  const auto reduces = [](const Tensor& stage) { return stage->body->has_reduce; };
  if (std::ranges::count_if(stages.tensors, reduces) > 1 && !has_blocks)
    return schedule_transform(stages, options);
  return Scheduler(stages, options).write();
}

}  // namespace plait
