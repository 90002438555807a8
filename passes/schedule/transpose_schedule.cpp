// Loads a square of vectors along the source's rows, and stores it along the target's.
//
//   for each square:
//     for i: square[i, 0..16] = x[i, 0..16]
//     for j: y[j, 0..16] = square[0..16, j]
//
// The square stays in registers, where the generator turns its columns into shuffles.
#include "schedule/transpose_schedule.h"

#include <algorithm>
#include <bit>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "plait/ir/rewrite.h"
#include "schedule/parallel_loops.h"
#include "schedule/prefetches.h"
#include "schedule/stage_plan.h"
#include "schedule/tile.h"

namespace plait {
namespace {

constexpr int64_t kMinSide = 4;
constexpr int64_t kMaxSide = 16;
// The hardware follows about this many rows of the source at once.
constexpr int64_t kRowsInFlight = 32;
constexpr int64_t kSquaresAhead = 2;

Var contiguous_axis(const Index& offset, const std::vector<Var>& axes) {
  const auto found = std::ranges::find_if(
      axes, [&](const Var& axis) { return offset.stride(axis) == 1 && axis.extent() >= kMinSide; });
  return found == axes.end() ? Var() : *found;
}

}  // namespace

std::optional<ScheduledStages> schedule_transposition(const Stages& stages,
                                                      const ScheduleOptions& options) {
  const Tensor& result = stages.tensors.back();
  const Var stored = contiguous_axis(stages.target.offset, result->axes);
  if (stages.tensors.size() > 1 || stages.is_ordered || !stored || !options.shuffles ||
      !find_all(result->body, ExprKind::If).empty()) {
    return std::nullopt;
  }
  Expr source;
  Var loaded;
  for (const Expr& load : find_all(result->body, ExprKind::Load)) {
    const Index& offset = load->indices[0];
    if (offset.is_checked()) return std::nullopt;
    if (source || std::abs(offset.stride(stored).value_or(0)) < kMinSide) continue;
    loaded = contiguous_axis(offset, result->axes);
    if (loaded) source = load;
  }
  if (!source) return std::nullopt;
  const int64_t size = byte_size(source->dtype);
  const auto at_most = [](const Var& axis, int64_t lanes) {
    return std::min(lanes,
                    static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(axis.extent()))));
  };
  const int64_t width = at_most(loaded, std::min(kMaxSide, options.machine.vector_bytes / size));
  // Out of the cache, each store fills a line even if that takes two registers, so that the line is
  // neither read nor come back to. Narrow elements would lose more than that in shuffles.
  const bool fills_lines = size >= 4 && result->bytes() > 4 * options.machine.caches.l2_bytes;
  const int64_t bytes = fills_lines ? kAlignment : options.machine.vector_bytes;
  const int64_t height =
      at_most(stored, std::max(width, bytes / std::max<int64_t>(size, byte_size(result->dtype))));
  if (width < kMinSide) return std::nullopt;

  std::vector<Var> others = result->axes;
  std::erase_if(others, [&](const Var& axis) { return axis == stored || axis == loaded; });
  std::vector<Var> axes;
  std::ranges::copy_if(others, std::back_inserter(axes),
                       [&](const Var& axis) { return depends_on(source, axis); });
  axes.insert(axes.end(), {stored, loaded});
  const Tensor square = make_stage("square", axes, source);
  const Expr body = replaced(result->body, source, read(square, as_indices(axes)));

  const int64_t block = std::max(height, kRowsInFlight);
  const std::string& row = loaded.name();
  const std::string& column = stored.name();
  Schedule steps;
  steps.emplace_back(step::Split{"out", row, row + ".o", row + ".i", width});
  steps.emplace_back(step::Split{"out", column, column + ".o", column + ".i", height});
  steps.emplace_back(
      step::Split{"out", column + ".o", column + ".b", column + ".s", block / height});
  std::vector<std::string> order = names_of(others);
  order.insert(order.end(), {column + ".b", row + ".o", column + ".s", row + ".i", column + ".i"});
  steps.insert(steps.end(), {step::Reorder{"out", order}, step::Unroll{"out", row + ".i"},
                             step::Vectorize{"out", column + ".i"},
                             step::ComputeAt{"square", "out", column + ".s"},
                             step::Unroll{"square", column}, step::Vectorize{"square", row}});
  Shape extents;
  for (const Var& axis : others) extents.push_back(usual_extent(axis, stages.domain));
  extents.insert(extents.end(), {ceil_div(usual_extent(stored, stages.domain), block),
                                 ceil_div(usual_extent(loaded, stages.domain), width)});
  share_outer_loops(steps, order, extents, kCyclesToMove * static_cast<double>(result->size()),
                    options);

  const Stages squares{.tensors = {square, make_stage("out", result->axes, body)},
                       .target = stages.target,
                       .domain = stages.domain};
  // Along the second loop from the inside, of those that repeat.
  extents.push_back(std::min(block / height, ceil_div(stored.extent(), height)));
  std::string along;
  for (size_t i = extents.size(), found = 0; i-- > 0 && found < 2;) {
    if (extents[i] == 1) continue;
    along = order[i];
    ++found;
  }
  for (const auto& [stage, lanes] : {std::pair("square", loaded), std::pair("out", stored)}) {
    const auto is_run = [&](const Address& address) { return address.offset.stride(lanes) == 1; };
    if (!along.empty())
      prefetch_large({stage, "", along, kSquaresAhead}, is_run, squares, options, steps);
  }
  return ScheduledStages{squares, steps};
}

}  // namespace plait
