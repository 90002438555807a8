#include "schedule/cache_costs.h"

#include <algorithm>
#include <numeric>

#include "analysis/access.h"
#include "schedule/runs.h"

namespace plait {
namespace {

// A panel of weights that falls out of L2 is fetched again for every tile.
constexpr double kOutOfCachePenalty = 1.5;
// One that fills half of it leaves no room to fetch the next.
constexpr double kNoRoomAheadPenalty = 1.1;
// Of the first-level cache's ways, the other operand needs these.
constexpr int64_t kOtherWays = 2;
constexpr double kCrowdedPenalty = 1.1;
constexpr double kCrowdedStorePenalty = 4;
// Addresses this far apart, or a multiple of it, compete for the same few sets of the second-level
// cache.
constexpr int64_t kCrowdingStride = 16384;
// The hardware fetches ahead only within a page, so a line that is alone in its page is waited for.
constexpr int64_t kPageBytes = 4096;
constexpr int64_t kFollowedPages = 32;
constexpr double kUnfetchedLineCycles = 20;

}  // namespace

int64_t CacheCosts::panel_bytes(const Expr& value, const Tile& tile) const {
  int64_t bytes = byte_size(value->dtype);
  for (const Var& axis : pattern_.reduced) bytes *= uses(value, axis) ? pattern_.extent(axis) : 1;
  if (uses(value, tile.vector_axis) && !tile.sums_lanes(pattern_))
    bytes *= tile.vectors * tile.lanes;
  return bytes * (uses(value, tile.row_axis) ? tile.rows : 1) *
         (uses(value, tile.column_axis) ? tile.columns : 1);
}

std::pair<int64_t, int64_t> CacheCosts::distant_runs(const Expr& value, const Tile& tile) const {
  std::pair<int64_t, int64_t> runs{1, 0};
  if (value->kind != ExprKind::Load || is_constant(value) || pattern_.operands.size() < 2)
    return runs;
  for (const Var& axis : pattern_.reduced) {
    const int64_t stride =
        std::abs(value->indices[0].stride(axis).value_or(0)) * byte_size(value->dtype);
    if (axis != tile.vector_axis && stride > kAlignment)
      runs = std::max(runs, {pattern_.extent(axis), stride});
  }
  return runs;
}

double CacheCosts::lines_in_step(const Expr& value, const Tile& tile, int64_t vectors,
                                 int64_t rows) const {
  const int64_t room = options_.machine.caches.l1_bytes / 2;
  const int64_t copies =
      (uses(value, tile.row_axis) ? rows : 1) * (uses(value, tile.column_axis) ? tile.columns : 1);
  const auto lines_of = [&](int64_t elements) {
    return static_cast<double>(elements * byte_size(value->dtype)) / kAlignment;
  };
  if (tile.sums_lanes(pattern_))
    return pattern_.operands.size() > 1 && panel_bytes(value, tile) > room
               ? lines_of(copies * vectors * tile.lanes)
               : 0;
  const auto [runs, stride] = distant_runs(value, tile);
  if (stride == 0) return 0;
  const Index& offset = value->indices[0];
  const auto is_walked = [&](const Var& axis) {
    return offset.stride(axis) == 1 && pattern_.extent(axis) >= runs;
  };
  if (std::ranges::any_of(pattern_.reduced, is_walked)) return 0;
  const auto along = [&](const Var& axis, int64_t count) {
    return uses(value, axis)
               ? std::min(lines_of(count * std::abs(offset.stride(axis).value_or(kAlignment))),
                          static_cast<double>(count))
               : 0;
  };
  const double lines = std::max(along(tile.vector_axis, vectors * tile.lanes), 1.0) *
                       std::max(along(tile.row_axis, rows), 1.0);
  return lines * static_cast<double>(runs * kAlignment) > static_cast<double>(room) ? lines : 0;
}

double CacheCosts::cycles_waited_for(const Expr& value, const Tile& tile) const {
  const auto [count, stride] = distant_runs(value, tile);
  if (count <= kFollowedPages || stride < kPageBytes) return 0;
  const Interval range = value->indices[0].range();
  const int64_t bytes = (range.max - range.min) * byte_size(value->dtype);
  const double read = std::min(static_cast<double>(bytes),
                               pattern_.points(pattern_.axes_of(value)) * byte_size(value->dtype));
  return read > static_cast<double>(options_.machine.caches.l2_bytes)
             ? read / kAlignment * kUnfetchedLineCycles
             : 0;
}

double CacheCosts::times_staged(const Expr& value, const Tile& tile) const {
  const auto is_kept = [&](const Operand& other) {
    return other.value != value && tile.row_axis && !uses(other.value, tile.row_axis) &&
           uses(other.value, tile.vector_axis) &&
           2 * pattern_.points(pattern_.axes_of(other.value)) * byte_size(other.value->dtype) >
               static_cast<double>(options_.machine.caches.l2_bytes);
  };
  const bool repeats =
      !uses(value, tile.vector_axis) && std::ranges::any_of(pattern_.operands, is_kept);
  return repeats ? static_cast<double>(
                       ceil_div(pattern_.extent(tile.vector_axis), tile.vectors * tile.lanes))
                 : 1;
}

bool CacheCosts::crowds_one_set(const Expr& value, const Tile& tile) const {
  if (!tile.row_axis || value->kind != ExprKind::Load) return false;
  const int64_t stride = value->indices[0].stride(tile.row_axis).value_or(0);
  const Caches& caches = options_.machine.caches;
  const int64_t sets =
      caches.way_bytes / std::gcd(caches.way_bytes, stride * byte_size(value->dtype));
  return stride != 0 && tile.rows > sets * (caches.ways - kOtherWays);
}

bool CacheCosts::is_shared(const Expr& value, const Tile& tile) const {
  if (tile.row_axis) return !uses(value, tile.row_axis);
  return std::ranges::any_of(pattern_.axes, [&](const Var& axis) { return !uses(value, axis); });
}

Expr CacheCosts::operand_to_band(const Tile& tile) const {
  if (!options_.shuffles || !tile.staged.empty() || tile.sums_lanes(pattern_) ||
      pattern_.operands.size() != 2 || !is_float(pattern_.reduction->dtype) ||
      pattern_.points(pattern_.reduced) <= kTermsInRun) {
    return {};
  }
  for (const auto& [stage, value] : pattern_.operands) {
    if (uses(value, tile.vector_axis) && is_shared(value, tile) &&
        panel_bytes(value, tile) > options_.machine.caches.l2_bytes * 5 / 16) {
      return value;
    }
  }
  return {};
}

double CacheCosts::store_penalty(const Var& lanes) const {
  const Address& target = pattern_.target;
  const int64_t stride =
      lanes ? target.offset.stride(lanes).value_or(0) * byte_size(target.buffer->dtype) : 0;
  const bool is_crowded = stride > 0 && stride % (options_.machine.caches.way_bytes / 2) == 0;
  return is_crowded ? kCrowdedStorePenalty : 1;
}

double CacheCosts::cache_penalty(const Expr& value, const Tile& tile) const {
  const int64_t l2_bytes = options_.machine.caches.l2_bytes;
  int64_t bytes = panel_bytes(value, tile);
  if (value == tile.banded) {
    bytes = std::min(bytes, kTermsInRun * tile.vectors * tile.lanes * byte_size(value->dtype));
  }
  if (is_constant(value) && tile.row_axis && bytes > l2_bytes * 5 / 16 &&
      bytes <= l2_bytes * 5 / 8) {
    return kNoRoomAheadPenalty;
  }
  const auto [runs, stride] = distant_runs(value, tile);
  if (stride > 0 && std::min(runs, value == tile.banded ? kTermsInRun : runs) *
                            std::gcd(stride, kCrowdingStride) >
                        l2_bytes)
    return kOutOfCachePenalty;
  if (crowds_one_set(value, tile)) return kCrowdedPenalty;
  return is_shared(value, tile) && bytes > l2_bytes * 5 / 8 ? kOutOfCachePenalty : 1;
}

}  // namespace plait
