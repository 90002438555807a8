#include "fusion/rings.h"

#include <algorithm>

#include "analysis/access.h"
#include "fusion/cuts.h"

namespace plait {
namespace {

// The points that a register tile wastes, on average, at the end of each block.
constexpr double kWastedPoints = 0.5;

std::optional<int64_t> length_for(const Planning& planning, const Tensor& tensor, const Cut& cut) {
  // Rows must be taken as they come, however that suits the vectors.
  if (!planning.is_fed &&
      (cut.axis == planning.innermost_of(tensor) || planning.is_vector_axis(tensor, cut.axis)))
    return std::nullopt;
  return even_length(tensor, cut);
}

}  // namespace

std::optional<Rows> Rows::start(const Planning& planning, const Tensor& result, size_t axis,
                                int64_t length) {
  const std::optional<int64_t> even = length_for(planning, result, cut_into(result, axis, length));
  if (!even) return std::nullopt;
  Rows rows{{result}};
  for (size_t outer = 0; outer < axis && !planning.is_fed; ++outer) {
    const Cut point = cut_into(result, outer, 1);
    if (length_for(planning, result, point) == 1) rows.loops.push_back({{result, point}});
  }
  rows.loops.push_back({{result, cut_into(result, axis, *even)}});
  return rows;
}

int64_t Rows::join(const Planning& planning, const Tensor& producer, int64_t max_warm_up) {
  if (!planning.may_join(tensors, producer)) return 0;
  const std::vector<Tensor>& readers = planning.readers.of(producer);
  const int64_t rate = cut_of(tensors.back()).period;
  const std::optional<Cut> along =
      follow(producer, readers, loops.back(), (max_warm_up * rate) + 1);
  if (!along || (along->lead / along->period) - along->first > max_warm_up * rate) return 0;
  const int64_t factor = length_for(planning, producer, *along).value_or(0) / along->length;
  if (factor != 1) return factor;

  std::vector<Cuts> kept;
  for (Cuts& cuts : std::span(loops).first(loops.size() - 1)) {
    const std::optional<Cut> cut = follow(producer, readers, cuts, 1);
    const auto is_taken = [&](const Cuts& other) { return other.at(producer).axis == cut->axis; };
    if (cut && cut->axis != along->axis && cut->is_in_step_with(cuts.begin()->second) &&
        length_for(planning, producer, *cut) == cut->length &&
        std::ranges::none_of(kept, is_taken)) {
      kept.emplace_back(std::move(cuts)).emplace(producer, *cut);
    }
  }
  kept.emplace_back(std::move(loops.back())).emplace(producer, *along);
  loops = std::move(kept);
  tensors.insert(tensors.begin(), producer);
  return 1;
}

double Rows::overhead(const Planning& planning, const Tensor& tensor) const {
  const int64_t steps = usual_bytes(tensor) / block_bytes(tensor, loops);
  double cycles = kCyclesInStep;
  if (is_tiled(tensor)) {
    const int64_t points =
        usual_size(tensor) / usual_length(tensor->dims[planning.innermost_of(tensor)]);
    cycles +=
        kWastedPoints * estimate_cycles(tensor, planning.machine) / static_cast<double>(points);
  }
  return cycles * static_cast<double>(steps);
}

Chain Rows::as_chain(const Planning& planning) const {
  Chain chain{tensors};
  for (const Cuts& cuts : loops) {
    const Cut& cut = cuts.at(tensors.back());
    chain.loops.push_back({tensors, cut.axis, cut.length, 0, cut.period});
  }
  if (planning.goal == Goal::Ram) return chain;
  for (const Chain& inner : plan_blocks(planning, tensors, loops))
    chain.loops.insert(chain.loops.end(), inner.loops.begin(), inner.loops.end());
  return chain;
}

std::optional<RowFeed> feed_for(const Planning& planning, const Tensor& input, const Chain& chain) {
  const auto is_inside = [&](const Tensor& reader) {
    return holds(chain.loops[0].tensors, reader);
  };
  if (chain.loops.size() != 1 || chain.loops[0].band != 0 || planning.readers.is_output(input) ||
      !std::ranges::all_of(planning.readers.of(input), is_inside))
    return std::nullopt;
  return plan_feed(input, chain.loops[0]);
}

}  // namespace plait
