// Places every Arena buffer in one block of memory.
//
// Liveness is by region: the slice of a concatenation that a late kernel writes is free until
// then. A buffer is thus a rigid shape of rectangles, in bytes by time, and the planner drops each
// shape to the lowest offset where it fits, trying a few orders.
#include <algorithm>
#include <functional>
#include <map>

#include "plait/passes/memory.h"

namespace plait {
namespace {

// Bytes [begin, end), needed by the calls from `first` to `last`.
struct Region {
  int64_t begin, end;
  size_t first, last;
};

struct Allocation {
  Buffer buffer;
  std::vector<Region> regions;

  size_t first() const { return std::ranges::min(regions, {}, &Region::first).first; }
  size_t last() const { return std::ranges::max(regions, {}, &Region::last).last; }
};

// Cuts overlapping accesses, in order of time, into disjoint regions.
std::vector<Region> disjoint(const std::vector<Region>& accesses) {
  std::map<int64_t, std::optional<Region>> from;
  for (const Region& access : accesses) from.insert({{access.begin, {}}, {access.end, {}}});
  for (const Region& access : accesses) {
    for (auto cell = from.find(access.begin); cell->first < access.end; ++cell) {
      const size_t first = cell->second.value_or(access).first;
      cell->second = Region{cell->first, std::next(cell)->first, first, access.last};
    }
  }
  std::vector<Region> regions;
  for (const auto& [begin, region] : from) {
    if (region) regions.push_back(*region);
  }
  return regions;
}

std::vector<Allocation> find_allocations(const Program& program) {
  std::vector<Allocation> allocations;
  std::unordered_map<Buffer, size_t> positions;
  for (size_t time = 0; time < program.calls.size(); ++time) {
    const Call& call = program.calls[time];
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const auto& [buffer, offset] = call.arguments[i];
      if (buffer->space != Space::Arena) continue;
      const auto [position, is_new] = positions.try_emplace(buffer, allocations.size());
      if (is_new) allocations.push_back({buffer});
      const int64_t begin = offset * byte_size(buffer->dtype);
      const int64_t bytes = program.kernels[call.kernel].parameters[i]->bytes();
      allocations[position->second].regions.push_back({begin, begin + bytes, time, time});
    }
  }
  for (Allocation& allocation : allocations) allocation.regions = disjoint(allocation.regions);
  return allocations;
}

std::vector<int64_t> live_bytes(const std::vector<Allocation>& allocations, size_t calls) {
  std::vector<int64_t> live(calls + 1);
  for (const Allocation& allocation : allocations) {
    for (const Region& region : allocation.regions) {
      live[region.first] += region.end - region.begin;
      live[region.last + 1] -= region.end - region.begin;
    }
  }
  for (size_t time = 1; time <= calls; ++time) live[time] += live[time - 1];
  return live;
}

struct Plan {
  std::unordered_map<Buffer, int64_t> offsets;
  int64_t bytes = 0;
};

class Packer {
 public:
  explicit Packer(size_t calls) : occupied_(calls) {}

  void place(const Allocation& allocation) {
    const int64_t offset = lowest_fit(allocation);
    plan_.offsets[allocation.buffer] = offset;
    plan_.bytes = std::max(plan_.bytes, offset + allocation.buffer->bytes());
    for (const Region& region : allocation.regions) {
      for (size_t time = region.first; time <= region.last; ++time) {
        occupy(occupied_[time], offset + region.begin, offset + region.end);
      }
    }
  }

  const Plan& plan() const { return plan_; }

 private:
  using Ranges = std::map<int64_t, int64_t>;  // From begin to end.

  // Joins ranges with no room between them, which keeps the lists short.
  static void occupy(Ranges& ranges, int64_t begin, int64_t end) {
    auto next = ranges.lower_bound(begin);
    if (next != ranges.end() && next->first <= round_up(end, kAlignment)) {
      end = std::max(end, next->second);
      next = ranges.erase(next);
    }
    if (next != ranges.begin() && round_up(std::prev(next)->second, kAlignment) >= begin) {
      std::prev(next)->second = std::max(std::prev(next)->second, end);
    } else {
      ranges[begin] = end;
    }
  }

  int64_t lowest_fit(const Allocation& allocation) const {
    std::vector<std::pair<int64_t, int64_t>> barred;  // Offsets strictly between these collide.
    for (const Region& region : allocation.regions) {
      for (size_t time = region.first; time <= region.last; ++time) {
        for (const auto& [begin, end] : occupied_[time]) {
          barred.emplace_back(begin - region.end, end - region.begin);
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

  std::vector<Ranges> occupied_;  // At each call.
  Plan plan_;
};

Plan smallest_plan(std::vector<Allocation> allocations, size_t calls) {
  const std::vector<int64_t> live = live_bytes(allocations, calls);
  const int64_t peak = std::ranges::max(live);
  using Priority = std::function<int64_t(const Allocation&)>;
  const std::vector<Priority> priorities{
      [](const Allocation& a) { return a.buffer->bytes(); },
      // What is live where memory is tightest has no room for a gap.
      [&](const Allocation& a) {
        return std::ranges::max(std::span(live).subspan(a.first(), a.last() - a.first() + 1));
      },
      [](const Allocation& a) { return static_cast<int64_t>(a.last() - a.first()); },
      [](const Allocation& a) { return -static_cast<int64_t>(a.first()); },
      [](const Allocation& a) { return static_cast<int64_t>(a.last()); },
  };
  std::optional<Plan> best;
  for (const Priority& priority : priorities) {
    std::unordered_map<Buffer, int64_t> keys;
    for (const Allocation& allocation : allocations) keys[allocation.buffer] = priority(allocation);
    std::ranges::stable_sort(allocations, std::greater{},
                             [&](const Allocation& a) { return keys.at(a.buffer); });
    Packer packer(calls);
    for (const Allocation& allocation : allocations) packer.place(allocation);
    if (!best || packer.plan().bytes < best->bytes) best = packer.plan();
    if (best->bytes <= peak) break;
  }
  return best.value_or(Plan());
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

Program plan_arena(Program program, bool reuse) {
  const std::vector<Allocation> allocations = find_allocations(program);
  Plan plan = reuse ? smallest_plan(allocations, program.calls.size()) : side_by_side(allocations);
  program.arena_offsets = std::move(plan.offsets);
  program.arena_bytes = plan.bytes;
  return program;
}

int64_t peak_live_bytes(const Program& program) {
  return std::ranges::max(live_bytes(find_allocations(program), program.calls.size()));
}

}  // namespace plait
