// Places every Arena buffer in one block of memory.
//
// Liveness is by region: the slice of a concatenation that a late kernel writes is free until
// then. A buffer is thus a rigid shape of rectangles, in bytes by time, and the planner drops each
// shape to the lowest offset where it fits, trying a few orders.
#include <algorithm>
#include <array>
#include <map>

#include "memory/liveness.h"
#include "plait/passes/memory.h"

namespace plait {
namespace {

using Overlaps = std::vector<std::optional<Overlap>>;

struct Plan {
  std::unordered_map<Buffer, int64_t> offsets;
  int64_t bytes = 0;
};

// The bytes in use at each call, as a segment tree over time: a long-lived region is recorded at a
// few nodes, and not once for every call that it spans.
class Occupancy {
 public:
  explicit Occupancy(size_t calls) : calls_(calls), nodes_(4 * calls) {}

  void add(const Region& region) {
    descend(region, 1, 0, calls_ - 1, [&](Node& node, bool is_covered) {
      join(node.sometime, region.begin, region.end);
      if (is_covered) join(node.always, region.begin, region.end);
    });
  }

  /// Calls `visit(begin, end)` on ranges that cover what is in use while `region` is live.
  template <class Visitor>
  void during(const Region& region, const Visitor& visit) {
    descend(region, 1, 0, calls_ - 1, [&](const Node& node, bool is_covered) {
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
  static void join(Ranges& ranges, int64_t begin, int64_t end) {
    auto next = ranges.upper_bound(begin);
    if (next != ranges.begin() && round_up(std::prev(next)->second, kAlignment) >= begin) --next;
    while (next != ranges.end() && next->first <= round_up(end, kAlignment)) {
      begin = std::min(begin, next->first);
      end = std::max(end, next->second);
      next = ranges.erase(next);
    }
    ranges[begin] = end;
  }

  size_t calls_;
  std::vector<Node> nodes_;
};

// The two buffers of an overlap are kept out of `ordinary_` at the call that they share. There,
// every other buffer avoids both, and each only keeps its lead on the other.
class Packer {
 public:
  explicit Packer(const Overlaps& overlaps)
      : overlaps_(overlaps), ordinary_(overlaps.size()), shared_(overlaps.size()) {}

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
      placed_[buffer] = {begin, end, region.first, region.last};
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
      if (const Overlap* overlap = overlap_at(region.first, &Overlap::result, buffer)) {
        if (const auto operand = placed_.find(overlap->operand); operand != placed_.end()) {
          avoid(operand->second.begin + (region.end - region.begin) - overlap->lead,
                operand->second.end);
        }
      }
      if (const Overlap* overlap = overlap_at(region.last, &Overlap::operand, buffer)) {
        if (const auto result = placed_.find(overlap->result); result != placed_.end()) {
          avoid(result->second.begin, result->second.begin + overlap->lead);
        }
      }
    }
    std::ranges::sort(barred);
    int64_t offset = 0;
    for (const auto& [after, before] : barred) {
      if (offset <= after) break;
      offset = std::max(offset, round_up(before, kAlignment));
    }
    return offset;
  }

  const Overlaps& overlaps_;
  Occupancy ordinary_, shared_;
  std::unordered_map<Buffer, Region> placed_;  // A buffer in an overlap has one region.
  Plan plan_;
};

Plan pack(const std::vector<const Allocation*>& order, const Overlaps& overlaps) {
  Packer packer(overlaps);
  for (const Allocation* allocation : order) packer.place(*allocation);
  return packer.plan();
}

Plan smallest_plan(const std::vector<Allocation>& allocations, const Overlaps& overlaps) {
  // Promotion gains nearly all that it will within this many rounds.
  constexpr int kRounds = 8;
  const bool has_overlaps = std::ranges::any_of(overlaps, &std::optional<Overlap>::has_value);
  const int64_t least =
      has_overlaps ? 0 : std::ranges::max(live_bytes(allocations, overlaps.size()));
  using Priority = int64_t (*)(const Allocation*);
  const std::array<Priority, 2> priorities{
      [](const Allocation* a) { return a->buffer->bytes(); },
      // Each result before its operands, as an overlap wants.
      [](const Allocation* a) { return static_cast<int64_t>(a->first); },
  };
  std::vector<const Allocation*> order;
  order.reserve(allocations.size());
  for (const Allocation& allocation : allocations) order.push_back(&allocation);
  Plan best = pack(order, overlaps);
  for (const Priority priority : priorities) {
    std::ranges::stable_sort(order, std::greater{}, priority);
    for (int round = 0; round < kRounds && best.bytes > least + (least / 200); ++round) {
      const Plan plan = pack(order, overlaps);
      if (plan.bytes < best.bytes) best = plan;
      // Whatever set the size was placed too late, so it goes first next time.
      std::ranges::stable_partition(order, [&](const Allocation* a) {
        return plan.offsets.at(a->buffer) + a->buffer->bytes() == plan.bytes;
      });
    }
  }
  return best;
}

Plan side_by_side(const std::vector<Allocation>& allocations) {
  Plan plan;
  for (const Allocation& allocation : allocations) {
    const int64_t offset = round_up(plan.bytes, kAlignment);
    plan.offsets[allocation.buffer] = offset;
    plan.bytes = offset + allocation.buffer->bytes();
  }
  return plan;
}

}  // namespace

Program plan_arena(Program program, const ArenaOptions& options) {
  const std::vector<Allocation> allocations = find_allocations(program);
  Plan plan = side_by_side(allocations);
  if (options.reuse) {
    plan = smallest_plan(allocations, options.overlap ? find_overlaps(program, allocations)
                                                      : Overlaps(program.calls.size()));
  }
  program.arena_offsets = std::move(plan.offsets);
  program.arena_bytes = plan.bytes;
  return program;
}

}  // namespace plait
