// Chains the layers where the most memory is live, so that only a few rows of each exist at a time.
//
// The layers run in order, and any run of them may be one kernel. What such a kernel needs, in RAM
// and in cycles, does not depend on how the others are fused. So the cheapest plan under a given
// size is a shortest path, and lower and lower sizes give a ladder of plans.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include <utility>
#include "fusion/cuts.h"
#include "fusion/rings.h"
#include "plait/passes/liveness.h"

namespace plait {
namespace {

// Each layer adds its ring to the others', so more of them gain nothing.
constexpr size_t kMaxLayers = 16;
constexpr int64_t kMaxLength = 8, kMaxPeriod = 32;
// Each plan is smaller than the one before by at least this share, but for the last.
constexpr int64_t kMinSaving = 16;
// With no limit, 1% more cycles has to save so many percent of the RAM.
constexpr double kPriceOfCycles = 8;
constexpr double kCyclesOfAnyPlan = 1e12;

// One way to run the layers from `first` to some last one.
struct Run {
  size_t first = 0;
  int64_t bytes = 0;
  double cycles = 0;  // That it adds.
  std::optional<Rows> rows;
};

struct Rung {
  std::vector<const Run*> chains;
  int64_t bytes = 0;
  double cycles = 0;
};

class RamPlanner {
 public:
  explicit RamPlanner(const Planning& planning) : planning_(planning) {
    for (const Tensor& tensor : planning.readers.order()) {
      if (!tensor->body && !tensor->is_opaque()) continue;
      times_[tensor] = layers_.size();
      layers_.push_back(tensor);
    }
    find_live_bytes();
    runs_.resize(layers_.size());
    for (size_t time = 0; time < layers_.size(); ++time) {
      const Tensor& layer = layers_[time];
      if (!fed_input_of({&layer, 1})) runs_[time].push_back({time, needs_of(layer).live});
      // A view that copies nothing has no kernel, and should not get one.
      if (!can_end_chain(layer) || !planning.options.needs.contains(layer)) continue;
      for (size_t axis = 0; axis < layer->shape.size(); ++axis) {
        for (int64_t length = 1; length <= kMaxLength; length *= 2) add_runs(time, axis, length);
      }
    }
  }

  // An input that is fed by rows may have no chain that holds all its readers.
  bool has_plan() const { return least_bytes() < INT64_MAX; }

  // Fastest first.
  std::vector<Rung> ladder() const {
    std::vector<Rung> rungs{cheapest_within(INT64_MAX)};
    for (const int64_t least = least_bytes(); rungs.back().bytes > least;) {
      const int64_t bytes = rungs.back().bytes;
      rungs.push_back(cheapest_within(std::max(bytes - ceil_div(bytes, kMinSaving), least)));
    }
    return rungs;
  }

  // Each result that overlaps its operand starts a little lower, and a row of such kernels adds
  // that up. So the smallest arena may be that of the plan with the fewest large kernels.
  Rung fewest_large() const {
    const int64_t limit = least_bytes() + (least_bytes() / kMinSaving);
    return cheapest_within(limit, [&](const Run& run) {
      return run.cycles + (run.bytes > limit / 2 ? kCyclesOfAnyPlan : 0);
    });
  }

  size_t best_of(const std::vector<Rung>& rungs) const {
    double cycles = 1;
    for (const Tensor& layer : layers_)
      cycles += layer->body ? estimate_cycles(layer, planning_.machine) : 0;
    const Flash& flash = planning_.machine.flash;
    size_t best = 0;
    int64_t to_beat = INT64_MAX;
    for (size_t i = 0; i < rungs.size(); ++i) {
      // A layer in a chain shares its code with no other.
      int64_t cost = std::llround(static_cast<double>(rungs[i].bytes) *
                                  (1 + (kPriceOfCycles * rungs[i].cycles / cycles)));
      for (const Run* run : rungs[i].chains)
        cost += std::ssize(run->rows->tensors) * flash.kernel_bytes / flash.bytes_for_each_of_ram;
      if (cost >= to_beat) continue;
      best = i;
      to_beat = cost - (rungs[i].bytes / kMinSaving);
    }
    return best;
  }

 private:
  int64_t arena_bytes(const Tensor& tensor) const {
    const bool is_port = tensor->kind == TensorKind::Input || planning_.readers.is_output(tensor);
    const bool is_outside = tensor->kind == TensorKind::Constant || row_axis_of(tensor) ||
                            (is_port && !planning_.options.io_in_arena);
    return is_outside ? 0 : tensor->bytes();
  }

  // After this time nothing needs it.
  size_t last_use(const Tensor& tensor) const {
    if (planning_.readers.is_output(tensor)) return layers_.size();
    const std::vector<Tensor>& readers = planning_.readers.of(tensor);
    return readers.empty() ? 0 : times_.at(readers.back());
  }

  void find_live_bytes() {
    live_.resize(layers_.size() + 2);
    for (const Tensor& tensor : planning_.readers.order()) {
      live_[times_.contains(tensor) ? times_.at(tensor) + 1 : 0] += arena_bytes(tensor);
      live_[last_use(tensor) + 1] -= arena_bytes(tensor);
    }
    std::partial_sum(live_.begin(), live_.end(), live_.begin());
  }

  // Whether its blocks lie one after another in memory.
  bool is_outermost(const Tensor& tensor, size_t axis) const {
    const auto layout = planning_.layouts.find(tensor);
    if (layout != planning_.layouts.end() && layout->second.block > 0) return false;
    for (size_t outer = 0; outer < axis; ++outer) {
      if (tensor->shape[outer] > 1 && outer != planning_.innermost_of(tensor)) return false;
    }
    return axis != planning_.innermost_of(tensor);
  }

  // What the result saves by overwriting the rows that have been read of an operand that dies.
  int64_t overlap(const Rows& rows) const {
    const Tensor& result = rows.tensors.back();
    int64_t most = 0;
    for (const Tensor& tensor : rows.tensors) {
      for (const Tensor& operand : tensor->producers) {
        const int64_t shared = std::min(arena_bytes(operand), arena_bytes(result));
        if (shared <= most || holds(rows.tensors, operand) || last_use(operand) > times_.at(result))
          continue;
        std::vector<Tensor> readers = planning_.readers.of(operand);
        std::erase_if(readers, [&](const Tensor& reader) { return !holds(rows.tensors, reader); });
        const std::optional<Cut> cut = follow(operand, readers, rows.loops.back());
        if (!cut || !is_outermost(operand, cut->axis) ||
            !is_outermost(result, rows.cut_of(result).axis))
          continue;
        const int64_t unread = std::max<int64_t>(cut->kept - (cut->lead / cut->period), 0);
        most = std::max(most, shared - (shared / cut->blocks * unread));
      }
    }
    return most;
  }

  // A layer that is written in place by others has no kernel.
  LayerNeeds needs_of(const Tensor& layer) const {
    const auto found = planning_.options.needs.find(layer);
    return found == planning_.options.needs.end() ? LayerNeeds() : found->second;
  }

  // For the ring of an input that it reads by rows. None if it cannot.
  std::optional<int64_t> fed_bytes(const Rows& rows) const {
    const Tensor input = fed_input_of(rows.tensors);
    if (!input) return 0;
    const std::optional<RowFeed> feed = feed_for(planning_, input, rows.as_chain(planning_));
    return feed ? std::optional(ring_of_rows(input, feed->kept).buffer->bytes()) : std::nullopt;
  }

  // Even one layer gains by blocks, if its own loops would not go through the rows in order.
  void add_runs(size_t last, size_t axis, int64_t length, int64_t period = 1) {
    const Tensor& result = layers_[last];
    std::optional<Rows> rows = Rows::start(planning_, result, axis, length);
    if (rows) rows->loops.back().at(result).period = period;
    bool may_slow = length == 1 && result->sizes.empty();
    int64_t scratch = 0;
    for (size_t first = last; rows; --first) {
      // Scratch that is as large as its layer holds a whole operand, and shrinks with the block.
      const Tensor& layer = layers_[first];
      const int64_t whole = needs_of(layer).scratch;
      scratch =
          std::max(scratch, whole >= layer->bytes() ? whole / rows->cut_of(layer).blocks : whole);
      Run run{first, live_[first] + scratch + arena_bytes(result) - overlap(*rows), 0, rows};
      for (const Tensor& tensor : rows->tensors) {
        run.bytes += tensor == result ? 0 : rows->kept_bytes(tensor);
        run.cycles += rows->overhead(planning_, tensor);
      }
      // A stride has lengthened this layer's blocks, where more steps would keep them short.
      if (const int64_t factor = rows->cut_of(layer).length; factor > 1 && layer != result &&
                                                             std::exchange(may_slow, false) &&
                                                             period * factor <= kMaxPeriod)
        add_runs(last, axis, length, period * factor);
      const bool idles = std::ranges::all_of(
          rows->tensors, [&](const Tensor& each) { return rows->cut_of(each).period > 1; });
      if (const std::optional<int64_t> fed = idles ? std::nullopt : fed_bytes(*rows)) {
        run.bytes += *fed;
        runs_[last].push_back(std::move(run));
      }
      if (first == 0 || rows->tensors.size() == kMaxLayers) return;
      const int64_t factor = rows->join(planning_, layers_[first - 1], rows->cut_of(result).blocks);
      if (factor > 1 && period == 1 && length * factor > kMaxLength)
        add_runs(last, axis, rows->cut_of(result).length * factor);
      if (factor != 1) return;
    }
  }

  int64_t least_bytes() const {
    std::vector<int64_t> least(layers_.size() + 1, INT64_MAX);
    least[0] = 0;
    for (size_t last = 0; last < layers_.size(); ++last) {
      for (const Run& run : runs_[last])
        least[last + 1] = std::min(least[last + 1], std::max(least[run.first], run.bytes));
    }
    return least.back();
  }

  // `limit` is at least least_bytes().
  Rung cheapest_within(int64_t limit,
                       const std::function<double(const Run&)>& cost = &Run::cycles) const {
    std::vector<double> cycles(layers_.size() + 1, std::numeric_limits<double>::infinity());
    std::vector<const Run*> ending(layers_.size() + 1);
    cycles[0] = 0;
    for (size_t last = 0; last < layers_.size(); ++last) {
      for (const Run& run : runs_[last]) {
        if (run.bytes > limit || cycles[run.first] + cost(run) >= cycles[last + 1]) continue;
        cycles[last + 1] = cycles[run.first] + cost(run);
        ending[last + 1] = &run;
      }
    }
    Rung rung{.cycles = cycles.back()};
    for (size_t end = layers_.size(); end > 0; end = ending[end]->first) {
      rung.bytes = std::max(rung.bytes, ending[end]->bytes);
      if (ending[end]->rows) rung.chains.push_back(ending[end]);
    }
    return rung;
  }

  const Planning& planning_;
  std::vector<Tensor> layers_;
  std::unordered_map<Tensor, size_t> times_;
  std::vector<int64_t> live_;           // Just before each layer.
  std::vector<std::vector<Run>> runs_;  // By their last layers.
};

}  // namespace

Needs measure_needs(const std::vector<Group>& groups, const Program& program, bool overlaps) {
  const std::vector<Allocation> allocations = find_allocations(program);
  std::vector<int64_t> live = live_bytes(allocations, count_times(program));
  std::vector<int64_t> scratch(live.size());
  for (const Allocation& allocation : allocations) {
    if (allocation.first == allocation.last)
      scratch[allocation.first] += allocation.buffer->bytes();
  }
  const auto shared = overlaps ? find_overlaps(program, allocations)
                               : std::vector<std::optional<Overlap>>(live.size());
  Needs needs;
  for (size_t time = 1; time <= groups.size(); ++time) {
    if (const std::optional<Overlap>& overlap = shared[time])
      live[time] -= std::clamp<int64_t>(overlap->result->bytes() - overlap->lead, 0,
                                        overlap->operand->bytes());
    LayerNeeds& layer = needs[groups[time - 1].result];
    layer = {std::max(layer.live, live[time]), std::max(layer.scratch, scratch[time])};
  }
  return needs;
}

FusionPlans rings_for_ram(const Planning& planning) {
  const RamPlanner planner(planning);
  if (!planner.has_plan()) return {{std::vector<Chain>()}};
  std::vector<Rung> rungs = planner.ladder();
  FusionPlans ladder{.best = planner.best_of(rungs)};
  if (Rung last = planner.fewest_large(); last.chains != rungs.back().chains)
    rungs.push_back(std::move(last));
  for (const Rung& rung : rungs) {
    std::vector<Chain>& chains = ladder.plans.emplace_back();
    for (const Run* run : rung.chains) chains.push_back(run->rows->as_chain(planning));
  }
  return ladder;
}

}  // namespace plait
