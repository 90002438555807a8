// Finds which blocks of a producer each block of its readers needs.
//
//   y[h] = sum(r: 3, p[2*h + r - 1]), in blocks of 1
//   =>  p in blocks of 2, of which y's block n reads n - 1 and n
#include "fusion/cuts.h"

#include <algorithm>
#include <ranges>

#include <numeric>
#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/footprint.h"
#include "stream/fed_rows.h"

namespace plait {
namespace {

// A subscript that is not linear is tried at every block.
constexpr int64_t kMaxBlocksToTry = int64_t{1} << 14;

// One read of the producer, in terms of the number of its reader's block.
struct BlockRead {
  const Cut& reader;
  Var block;
  Expr element;
};

Interval range_at(const BlockRead& read, size_t axis, int64_t block) {
  return substitute(read.element->indices[axis], {{read.block, block}}).range();
}

// How far the read moves from one block to the next, away from the edges.
int64_t advance_of(const BlockRead& read, size_t axis) {
  const Index& index = read.element->indices[axis];
  if (index.is_checked() || !index.depends_on(read.block)) return 0;
  if (const std::optional<int64_t> stride = index.stride(read.block)) return *stride;
  const int64_t middle = (read.block.extent() - 1) / 2;
  return range_at(read, axis, middle + 1).min - range_at(read, axis, middle).min;
}

std::optional<Cut> first_moving_axis(const Tensor& producer, const std::vector<BlockRead>& reads) {
  for (size_t axis = 0; axis < producer->shape.size(); ++axis) {
    for (const BlockRead& read : reads) {
      const int64_t advance = advance_of(read, axis);
      if (advance <= 0) continue;
      const int64_t parts = std::gcd(advance, read.reader.period);
      Cut cut = cut_into(producer, axis, advance / parts);
      cut.period = read.reader.period / parts;
      return cut;
    }
  }
  return std::nullopt;
}

// The producer's blocks that a read reaches, counted from where its reader's starts. It is empty
// for a read that is always in the padding.
std::optional<Interval> reach_of(const BlockRead& read, const Cut& cut, int64_t max_kept) {
  if (read.reader.period % cut.period != 0) return std::nullopt;
  const int64_t pace = read.reader.period / cut.period;
  const Span span = footprint({read.element}, {&read.block, 1})[cut.axis];
  if (const Index start = span.min - Index(read.block) * (pace * cut.length); start.is_constant()) {
    return Interval{floor_div(start.constant(), cut.length),
                    floor_div(start.constant() + span.extent - 1, cut.length)};
  }
  // Edges that are clamped or mirrored.
  if (read.element->indices[cut.axis].is_checked() || read.block.extent() > kMaxBlocksToTry)
    return std::nullopt;
  const int64_t last = read.element->tensor->shape[cut.axis] - 1;
  Interval reach{INT32_MAX, INT32_MIN};
  for (int64_t block = 0; block < read.block.extent(); ++block) {
    const auto [least, most] = range_at(read, cut.axis, block);
    if (most < 0 || least > last) continue;
    reach = {std::min(reach.min, (std::max<int64_t>(least, 0) / cut.length) - (pace * block)),
             std::max(reach.max, (std::min(most, last) / cut.length) - (pace * block))};
    if (reach.max - reach.min >= max_kept) return std::nullopt;
  }
  return reach;
}

std::vector<BlockRead> reads_by_block(const Tensor& producer, std::span<const Tensor> readers,
                                      const Cuts& cuts) {
  std::vector<BlockRead> reads;
  for (const Tensor& reader : readers) {
    const Cut& cut = cuts.at(reader);
    const Var block("block", cut.blocks);
    const Substitution blocked{
        {reader->axes[cut.axis], (Index(block) * cut.length) + Var("step", cut.length)}};
    for (const Expr& element : reads_of(reader->body, producer))
      reads.push_back({cut, block, substitute(element, blocked)});
  }
  return reads;
}

}  // namespace

Cut cut_into(const Tensor& tensor, size_t axis, int64_t length) {
  return {axis, length, ceil_div(tensor->shape[axis], length)};
}

std::optional<Cut> follow(const Tensor& producer, std::span<const Tensor> readers, const Cuts& cuts,
                          int64_t max_kept) {
  const std::vector<BlockRead> reads = reads_by_block(producer, readers, cuts);
  std::optional<Cut> cut = first_moving_axis(producer, reads);
  if (!cut) return std::nullopt;
  max_kept = std::min(max_kept, cut->blocks - 1);
  Interval needed{INT32_MAX, INT32_MIN};
  cut->first = INT32_MAX;
  for (const BlockRead& read : reads) {
    const std::optional<Interval> reach = reach_of(read, *cut, max_kept);
    if (!reach) return std::nullopt;
    if (reach->min > reach->max) continue;
    needed = {std::min(needed.min, read.reader.lead + (reach->min * cut->period)),
              std::max(needed.max, read.reader.lead + (reach->max * cut->period))};
    cut->first =
        std::min(cut->first, (read.reader.first * read.reader.period / cut->period) + reach->min);
  }
  cut->lead = needed.max;
  cut->kept = ((needed.max - needed.min) / cut->period) + 1;
  return cut->kept >= 1 && cut->kept <= max_kept ? cut : std::nullopt;
}

std::optional<Cuts> cut_tensors(const SharedLoop& loop) {
  const Tensor& last = loop.tensors.back();
  Cuts cuts{{last, cut_into(last, loop.axis, loop.length)}};
  cuts.at(last).period = loop.period;
  for (const Tensor& producer : loop.tensors | std::views::reverse | std::views::drop(1)) {
    std::vector<Tensor> readers;
    std::ranges::copy_if(loop.tensors, std::back_inserter(readers),
                         [&](const Tensor& tensor) { return holds(tensor->producers, producer); });
    const std::optional<Cut> cut = follow(producer, readers, cuts);
    if (!cut) return std::nullopt;
    cuts.emplace(producer, *cut);
  }
  return cuts;
}

Cuts cuts_of(const SharedLoop& loop) {
  std::optional<Cuts> cuts = cut_tensors(loop);
  if (!cuts) throw InternalError("the loop of '" + loop.tensors.back()->name + "' has no cuts");
  return std::move(*cuts);
}

bool slides(const Cuts& cuts) {
  const Cut level{.blocks = cuts.begin()->second.blocks};
  return std::ranges::any_of(cuts, [&](const auto& entry) {
    return entry.second.kept > 1 || !entry.second.is_in_step_with(level);
  });
}

int64_t usual_blocks(const Tensor& tensor, const Cut& cut) {
  return ceil_div(usual_length(tensor->dims[cut.axis]), cut.length);
}

bool is_free(const Cuts& cuts) {
  return std::ranges::any_of(
      cuts, [](const auto& entry) { return entry.first->axes[entry.second.axis].is_free(); });
}

int64_t count_warm_up(const Cuts& cuts) {
  int64_t steps = 0;
  for (const auto& [tensor, cut] : cuts)
    steps = std::max(steps, cut.lead - (cut.first * cut.period));
  return steps;
}

int64_t count_steps(const Cuts& cuts, const Cut& last, int64_t blocks) {
  return count_warm_up(cuts) + ((blocks - 1) * last.period) + 1;
}

Layouts with_windows(Layouts layouts, const std::vector<Chain>& chains) {
  std::unordered_map<Tensor, Shape> windows;
  for (const Chain& chain : chains) {
    for (const Tensor& tensor : std::span(chain.tensors).first(chain.tensors.size() - 1)) {
      // With no loop, a tensor in the arena can still be overwritten in place by its reader.
      if (!chain.loops.empty() || tensor->size() < chain.tensors.back()->size())
        windows.emplace(tensor, tensor->shape);
    }
    for (const SharedLoop& loop : chain.loops) {
      for (const auto& [tensor, cut] : cuts_of(loop)) {
        if (tensor != loop.tensors.back()) windows.at(tensor)[cut.axis] = cut.length * cut.kept;
      }
    }
    if (const Tensor input = fed_input_of(chain.tensors)) {
      const RowFeed feed = plan_feed(input, chain.loops.at(0)).value_or(RowFeed());
      (windows[input] = input->shape)[row_axis_of(input).value_or(0)] = feed.kept;
    }
  }
  for (const auto& [tensor, window] : windows) {
    const Layout row_major{tensor->shape.size() - 1};
    layouts.try_emplace(tensor, row_major).first->second.window = window;
  }
  return layouts;
}

}  // namespace plait
