// Places every Arena buffer in one block of memory.
//
// Liveness is by region: the slice of a concatenation that a late kernel writes is free until
// then. A buffer is thus a rigid shape of rectangles, in bytes by time, and the planner drops each
// shape to the lowest offset where it fits, trying a few orders.
#include <algorithm>
#include <array>
#include <map>
#include <random>

#include "memory/fit_allocations.h"
#include "plait/passes/liveness.h"
#include "plait/passes/memory.h"

namespace plait {
namespace {

// One Helium vector.
constexpr int64_t kTightAlignment = 16;

using Overlaps = std::vector<std::optional<Overlap>>;

struct Plan {
  std::unordered_map<Buffer, int64_t> offsets;
  int64_t bytes = 0;
};

// The bytes in use at each time, as a segment tree over time: a long-lived region is recorded at a
// few nodes, and not once for every call that it spans.
class Occupancy {
 public:
  Occupancy(size_t times, int64_t alignment)
      : times_(times), alignment_(alignment), nodes_(4 * times) {}

  void add(const Region& region) {
    descend(region, 1, 0, times_ - 1, [&](Node& node, bool is_covered) {
      join(node.sometime, region.begin, region.end);
      if (is_covered) join(node.always, region.begin, region.end);
    });
  }

  /// Calls `visit(begin, end)` on ranges that cover what is in use while `region` is live.
  template <class Visitor>
  void during(const Region& region, const Visitor& visit) {
    descend(region, 1, 0, times_ - 1, [&](const Node& node, bool is_covered) {
      for (const auto& [begin, end] : is_covered ? node.sometime : node.always) visit(begin, end);
    });
  }

 private:
  using Ranges = std::map<int64_t, int64_t>;  // From begin to end.
  struct Node {
    Ranges always, sometime;
  };

  template <class Visitor>
  void descend(const Region& region, size_t node, size_t first, size_t last, const Visitor& visit) {
    if (region.first > region.last || region.first > last || region.last < first) return;
    const bool is_covered = region.first <= first && last <= region.last;
    visit(nodes_[node], is_covered);
    if (is_covered) return;
    const size_t middle = (first + last) / 2;
    descend(region, 2 * node, first, middle, visit);
    descend(region, (2 * node) + 1, middle + 1, last, visit);
  }

  // Ranges with no aligned start between them merge, which keeps the lists short.
  void join(Ranges& ranges, int64_t begin, int64_t end) const {
    auto next = ranges.upper_bound(begin);
    if (next != ranges.begin() && round_up(std::prev(next)->second, alignment_) >= begin) --next;
    while (next != ranges.end() && next->first <= round_up(end, alignment_)) {
      begin = std::min(begin, next->first);
      end = std::max(end, next->second);
      next = ranges.erase(next);
    }
    ranges[begin] = end;
  }

  size_t times_;
  int64_t alignment_;
  std::vector<Node> nodes_;
};

// The two buffers of an overlap are kept out of `ordinary_` at the call that they share. There,
// every other buffer avoids both, and each only keeps its lead on the other.
class Packer {
 public:
  Packer(const Overlaps& overlaps, int64_t alignment)
      : overlaps_(overlaps),
        alignment_(alignment),
        ordinary_(overlaps.size(), alignment),
        shared_(overlaps.size(), alignment) {}

  void place(const Allocation& allocation) {
    const Buffer& buffer = allocation.buffer;
    const int64_t offset = lowest_fit(allocation);
    plan_.offsets[buffer] = offset;
    plan_.bytes = std::max(plan_.bytes, offset + buffer->bytes());
    for (const Region& region : allocation.regions) {
      const int64_t begin = offset + region.begin;
      const int64_t end = offset + region.end;
      const Region alone = unshared(buffer, region);
      ordinary_.add({begin, end, alone.first, alone.last});
      if (alone.first != region.first) shared_.add({begin, end, region.first, region.first});
      if (alone.last != region.last) shared_.add({begin, end, region.last, region.last});
    }
  }

  const Plan& plan() const { return plan_; }

 private:
  const Overlap* overlap_at(size_t time, Buffer Overlap::* role, const Buffer& buffer) const {
    const std::optional<Overlap>& overlap = overlaps_[time];
    return overlap && (*overlap).*role == buffer ? &*overlap : nullptr;
  }

  // `region` without the calls where it is part of an overlap.
  Region unshared(const Buffer& buffer, Region region) const {
    if (overlap_at(region.first, &Overlap::result, buffer) != nullptr) ++region.first;
    if (overlap_at(region.last, &Overlap::operand, buffer) != nullptr) --region.last;
    return region;
  }

  int64_t lowest_fit(const Allocation& allocation) {
    const Buffer& buffer = allocation.buffer;
    std::vector<std::pair<int64_t, int64_t>> barred;  // Offsets strictly between these collide.
    for (const Region& region : allocation.regions) {
      const auto avoid = [&](int64_t begin, int64_t end) {
        barred.emplace_back(begin - region.end, end - region.begin);
      };
      ordinary_.during(region, avoid);
      shared_.during(unshared(buffer, region), avoid);
    }
    if (const Overlap* overlap = overlap_at(allocation.first, &Overlap::result, buffer)) {
      if (const auto other = plan_.offsets.find(overlap->operand); other != plan_.offsets.end()) {
        barred.emplace_back(other->second - overlap->lead, other->second + other->first->bytes());
      }
    }
    if (const Overlap* overlap = overlap_at(allocation.last, &Overlap::operand, buffer)) {
      if (const auto other = plan_.offsets.find(overlap->result); other != plan_.offsets.end()) {
        barred.emplace_back(other->second - buffer->bytes(), other->second + overlap->lead);
      }
    }
    std::ranges::sort(barred);
    int64_t offset = 0;
    for (const auto& [after, before] : barred) {
      if (offset <= after) break;
      offset = std::max(offset, round_up(before, alignment_));
    }
    return offset;
  }

  const Overlaps& overlaps_;
  int64_t alignment_;
  Occupancy ordinary_, shared_;
  Plan plan_;
};

// Looks for the order of placing that gives the smallest plan.
class Search {
 public:
  Search(const std::vector<Allocation>& allocations, const Overlaps& overlaps, int64_t alignment,
         int64_t enough = 0)
      : overlaps_(overlaps), alignment_(alignment), enough_(enough) {
    for (const Allocation& allocation : allocations) best_order_.push_back(&allocation);
    best_ = pack(best_order_);
    if (std::ranges::none_of(overlaps, &std::optional<Overlap>::has_value)) {
      least_ = std::ranges::max(live_bytes(allocations, overlaps.size()));
    }
  }

  void try_priorities() {
    // Promotion gains nearly all that it will within this many rounds.
    constexpr int kRounds = 8;
    using Priority = int64_t (*)(const Allocation*);
    const std::array<Priority, 2> priorities{
        [](const Allocation* a) { return a->buffer->bytes(); },
        // Each result before its operands, as an overlap wants, and scratch in the gaps.
        [](const Allocation* a) { return is_scratch(a) ? 0 : static_cast<int64_t>(a->first); },
    };
    Order order = best_order_;
    for (const Priority priority : priorities) {
      std::ranges::stable_sort(order, std::greater{}, priority);
      for (int round = 0; round < kRounds && can_improve(); ++round) {
        const Plan plan = consider(order);
        // Whatever set the size was placed too late, so it goes first next time.
        std::ranges::stable_partition(order, [&](const Allocation* a) {
          return plan.offsets.at(a->buffer) + a->buffer->bytes() == plan.bytes;
        });
      }
    }
  }

  // Moves one large buffer at a time to another place in the order. The seed is fixed, and so is
  // the plan.
  void try_moves() {
    constexpr size_t kRegionsToPlace = 40000;
    Order order = best_order_;
    const auto is_large = [&](const Allocation* a) {
      return !is_scratch(a) && a->buffer->bytes() > best_.bytes / 16;
    };
    const auto movable =
        static_cast<size_t>(std::ranges::stable_partition(order, is_large).begin() - order.begin());
    size_t regions = 0;
    for (const Allocation* allocation : order) regions += allocation->regions.size();
    if (movable < 2) return;
    int64_t bytes = consider(order).bytes;
    std::minstd_rand random(movable);
    const size_t rounds = std::min(kRegionsToPlace / regions, 4 * movable * movable);
    for (size_t round = 0; round < rounds && can_improve(); ++round) {
      Order changed = order;
      const auto from = changed.begin() + static_cast<int64_t>(random() % movable);
      const Allocation* moved = *from;
      changed.erase(from);
      changed.insert(changed.begin() + static_cast<int64_t>(random() % movable), moved);
      // An order that is only as good is taken too, to cross plateaus.
      if (const int64_t size = consider(changed).bytes; size <= bytes) {
        bytes = size;
        order = std::move(changed);
      }
    }
  }

  const Plan& best() const { return best_; }

 private:
  using Order = std::vector<const Allocation*>;

  static bool is_scratch(const Allocation* allocation) {
    return allocation->first == allocation->last;
  }
  bool can_improve() const {
    return best_.bytes > (enough_ > 0 ? enough_ : least_ + (least_ / 200));
  }

  Plan pack(const Order& order) const {
    Packer packer(overlaps_, alignment_);
    for (const Allocation* allocation : order) packer.place(*allocation);
    return packer.plan();
  }

  Plan consider(const Order& order) {
    Plan plan = pack(order);
    if (plan.bytes < best_.bytes) {
      best_ = plan;
      best_order_ = order;
    }
    return plan;
  }

  const Overlaps& overlaps_;
  int64_t alignment_, enough_;
  int64_t least_ = 0;
  Order best_order_;
  Plan best_;
};

Plan side_by_side(const std::vector<Allocation>& allocations, int64_t alignment) {
  Plan plan;
  for (const Allocation& allocation : allocations) {
    const int64_t offset = round_up(plan.bytes, alignment);
    plan.offsets[allocation.buffer] = offset;
    plan.bytes = offset + allocation.buffer->bytes();
  }
  return plan;
}

}  // namespace

std::optional<std::unordered_map<Buffer, int64_t>> fit_allocations(
    const std::vector<Allocation>& allocations, size_t times, int64_t alignment, int64_t bytes) {
  if (std::ranges::max(live_bytes(allocations, times)) > bytes) return std::nullopt;
  const Overlaps none(times);
  Search search(allocations, none, alignment, bytes);
  search.try_priorities();
  return search.best().bytes <= bytes ? std::optional(search.best().offsets) : std::nullopt;
}

Program plan_arena(Program program, const ArenaOptions& options) {
  const std::vector<Allocation> allocations = find_allocations(program);
  int64_t alignment = options.is_tight ? kTightAlignment : kAlignment;
  for (const auto& [buffer, needed] : invoked_buffers(program)) {
    alignment = std::max(alignment, needed);
  }
  Plan plan = side_by_side(allocations, alignment);
  if (options.reuse) {
    const Overlaps overlaps =
        options.overlap ? find_overlaps(program, allocations) : Overlaps(count_times(program));
    Search search(allocations, overlaps, alignment);
    search.try_priorities();
    if (options.is_tight) search.try_moves();
    plan = search.best();
  }
  program.arena_offsets = std::move(plan.offsets);
  program.arena_bytes = plan.bytes;
  return program;
}

}  // namespace plait
