// Finds the large tensors that are read through windows, and lets them slide through rings of rows.
//
//   a[h, w] = f(x[h, w]);  y[h, w] = a[h - 1, w] + a[h, w] + a[h + 1, w]
//   =>  for each h:  a[(h + 1) % 3, :];  y[h, :]
//
// A chain grows from its result towards the inputs, and ends where it has saved the most cycles.
#include <algorithm>
#include <array>
#include <ranges>

#include "analysis/access.h"
#include "fusion/cuts.h"
#include "fusion/rings.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

constexpr size_t kMaxTensors = 64;
// Each thread warms up again, so the warm-up may take only this share of the steps.
constexpr int64_t kStepsForEachOfWarmUp = 8;
// The time to reach memory is this much for missing each cache.
constexpr std::array kSharesOfMisses = {0.1, 0.3, 0.6};

struct Ring {
  Rows rows;
  double saving = 0;
};

class RingPlanner {
 public:
  RingPlanner(const Planning& planning, const std::vector<Chain>& blocked)
      : planning_(planning), machine_(planning.machine) {
    for (const Chain& chain : blocked)
      inside_.insert(chain.tensors.begin(), chain.tensors.end() - 1);
    for (const Tensor& tensor : planning.readers.order()) {
      const auto leads_on = [&](const Tensor& producer) {
        return inside_.contains(producer) ? reading_large_.contains(producer) : is_large(producer);
      };
      if (std::ranges::any_of(tensor->producers, leads_on)) reading_large_.insert(tensor);
    }
  }

  std::optional<Ring> best_ending_in(const Tensor& result) const {
    if (!can_be_chained(result) || !reading_large_.contains(result)) return std::nullopt;
    // Rows are contiguous, so the outermost axis that works is the best.
    for (size_t axis = 0; axis < result->axes.size(); ++axis) {
      std::optional<Ring> best;
      const int64_t extent = usual_length(result->dims[axis]);
      for (int64_t length = 1; length * kStepsForEachOfWarmUp <= extent; length *= 2) {
        std::optional<Ring> ring = grow(result, axis, length);
        if (!ring || (best && ring->saving <= best->saving)) break;
        best = std::move(ring);
      }
      if (best && best->saving > 0) return best;
    }
    return std::nullopt;
  }

 private:
  bool is_large(const Tensor& tensor) const {
    return can_be_chained(tensor) && !planning_.readers.is_output(tensor) &&
           usual_bytes(tensor) > machine_.caches.l2_bytes;
  }

  // Whether going on could reach another reader of an operand that is too large for every cache, so
  // that memory is read once for both.
  bool shares_an_operand(const Frontier& frontier) const {
    const Readers& readers = planning_.readers;
    return std::ranges::any_of(frontier.tensors(), [&](const Tensor& operand) {
      return usual_bytes(operand) > machine_.caches.l3_bytes &&
             readers.position(readers.of(operand).front()) <=
                 readers.position(frontier.tensors().front());
    });
  }

  // The best chain that slides along `axis`. Raises `length` to what its tensors need.
  std::optional<Ring> grow(const Tensor& result, size_t axis, int64_t& length) const {
    std::optional<Rows> rows = Rows::start(planning_, result, axis, length);
    if (!rows) return std::nullopt;
    length = rows->cut_of(result).length;
    const int64_t max_warm_up = usual_blocks(result, rows->cut_of(result)) / kStepsForEachOfWarmUp;

    std::optional<Ring> best;
    Frontier frontier(planning_.readers);
    frontier.add_producers(result);
    // A small tensor joins only on the way to a large one, and is the place to end a chain.
    const auto is_wanted = [&](const Tensor& tensor) {
      return is_large(tensor) || (!best && inside_.contains(tensor));
    };
    double given_up = spill_if_inside(result);
    while ((std::ranges::any_of(frontier.tensors(), is_wanted) || shares_an_operand(frontier)) &&
           rows->tensors.size() < kMaxTensors) {
      const Tensor producer = frontier.take_next();
      const int64_t factor = rows->join(planning_, producer, max_warm_up);
      if (factor > 1) return grow(result, axis, length *= factor);
      if (factor == 0) {
        given_up += spill_if_inside(producer);
        continue;
      }
      frontier.add_producers(producer);
      if (!slides(rows->loops.back())) continue;
      double saving = estimate_saving(*rows) - given_up;
      for (const Tensor& waiting : frontier.tensors()) saving -= spill_if_inside(waiting);
      if (!best || saving > best->saving) best = {*rows, saving};
    }
    return best;
  }

  // The cycles that a byte takes to reach the core, when so many are in use.
  double cycles_in_byte(double in_use) const {
    const Caches& caches = machine_.caches;
    const std::array rooms = {caches.l1_bytes, caches.l2_bytes * 5 / 8, caches.l3_bytes};
    double share = 0;
    for (size_t i = 0; i < rooms.size(); ++i)
      share += kSharesOfMisses[i] * std::max(1 - (static_cast<double>(rooms[i]) / in_use), 0.0);
    return share / machine_.costs.memory_bytes_in_cycle;
  }

  double spill(const Tensor& tensor) const {
    const auto bytes = static_cast<double>(usual_bytes(tensor));
    return 2 * bytes * cycles_in_byte(bytes);
  }
  double spill_if_inside(const Tensor& tensor) const {
    return inside_.contains(tensor) ? spill(tensor) : 0;
  }

  // On two threads, since the plan may not depend on their number.
  double estimate_saving(const Rows& ring) const {
    const Tensor& result = ring.tensors.back();
    double weights = 0;
    double in_use = 0;
    double saving = 0;
    double passed = 0;
    for (const Tensor& tensor : ring.tensors) {
      const Cut& cut = ring.loops.back().at(tensor);
      const auto bytes = static_cast<double>(usual_bytes(tensor));
      const auto block = static_cast<double>(block_bytes(tensor, ring.loops));
      for (const Tensor& producer : tensor->producers) {
        // A branch reads its own only where it falls back.
        if (producer->kind == TensorKind::Constant && !is_branch(tensor->body))
          weights += static_cast<double>(usual_bytes(producer));
      }
      const double repeated = static_cast<double>(cut.lead - cut.first) /
                              static_cast<double>(usual_blocks(tensor, cut));
      saving -= (repeated * estimate_cycles(tensor, machine_)) + ring.overhead(planning_, tensor);
      if (inside_.contains(tensor)) {
        in_use += std::min(block, static_cast<double>(machine_.caches.l2_bytes) / 8);
      } else if (tensor != result) {
        in_use += block * static_cast<double>(cut.kept);
        saving += spill(tensor);
        passed += 2 * bytes;
      }
    }
    const auto steps = static_cast<double>(usual_bytes(result)) /
                       static_cast<double>(block_bytes(result, ring.loops));
    // Each row of a ring is read soon after it is written, however many rings there are.
    in_use = std::min(in_use + weights, static_cast<double>(machine_.caches.l3_bytes));
    const double reread =
        in_use > static_cast<double>(machine_.caches.l2_bytes) / 2 ? steps * weights : 0;
    return saving - ((passed + reread) * cycles_in_byte(in_use));
  }

  const Planning& planning_;
  const Machine& machine_;
  std::unordered_set<Tensor> inside_;  // Never whole, even with no ring.
  std::unordered_set<Tensor> reading_large_;
};

}  // namespace

std::vector<Chain> rings_for_cycles(const Planning& planning, const std::vector<Chain>& blocked) {
  const RingPlanner planner(planning, blocked);
  std::vector<Chain> chains;
  std::unordered_set<Tensor> taken;
  for (const Tensor& tensor : std::views::reverse(planning.readers.order())) {
    if (taken.contains(tensor)) continue;
    if (const std::optional<Ring> ring = planner.best_ending_in(tensor)) {
      taken.insert(ring->rows.tensors.begin(), ring->rows.tensors.end());
      chains.push_back(ring->rows.as_chain(planning));
    }
  }
  return chains;
}

}  // namespace plait
