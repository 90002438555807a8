// Decides, for each tensor that is not inlined, whether it is ever whole in memory.
//
//   a = f(x);  b = window(a);  c = g(b);  y = sum(c)
//   =>  a slides through a ring of rows, b is made a block at a time, and c is stored
#include <algorithm>

#include <fmt/format.h>
#include "fusion/cuts.h"
#include "fusion/rings.h"
#include "plait/ir/error.h"

namespace plait {
namespace {

// More bands even out the threads, as long as warming up takes a small share of each.
constexpr int64_t kBandsForEachThread = 4;
constexpr int64_t kStepsForEachOfWarmUp = 64;

// Cuts the first loop that slides, unless the loops around it already keep the threads busy.
void cut_into_bands(Chain& chain, int64_t threads) {
  if (fed_input_of(chain.tensors)) return;
  int64_t tasks = 1;
  for (SharedLoop& loop : chain.loops) {
    if (threads == 1 || loop.period > 1 || loop.tensors.size() < chain.tensors.size()) return;
    const Cuts cuts = cuts_of(loop);
    const Cut& cut = cuts.at(loop.tensors.back());
    const int64_t blocks = usual_blocks(loop.tensors.back(), cut);
    if (!slides(cuts)) {
      tasks *= blocks;
      continue;
    }
    const int64_t warm_up = count_warm_up(cuts);
    const int64_t cheap = blocks / std::max<int64_t>(warm_up * kStepsForEachOfWarmUp, 1);
    const int64_t each = std::clamp<int64_t>(cheap * tasks / threads, 1, kBandsForEachThread);
    const int64_t height = std::max(ceil_div(blocks, ceil_div(threads * each, tasks)), warm_up);
    loop.band = height < cut.blocks ? height : 0;
    return;
  }
}

// Adds the chains that the other tensors can form. With no rings, those are `blocked`.
std::vector<Chain> with_blocks(std::vector<Chain> rings, const std::vector<Chain>& blocked,
                               const Planning& planning) {
  if (rings.empty() || !planning.options.chains_for_cycles) return rings.empty() ? blocked : rings;
  const std::unordered_set<Tensor> taken = tensors_in(rings);
  std::vector<Tensor> left = planning.readers.order();
  std::erase_if(left, [&](const Tensor& tensor) { return taken.contains(tensor); });
  std::ranges::move(plan_blocks(planning, left), std::back_inserter(rings));
  return rings;
}

// Puts the chains that were given by hand in the place of those that they touch.
std::vector<Chain> with_given(std::vector<Chain> chains, const FusionOptions& options) {
  const std::unordered_set<Tensor> placed = tensors_in(options.by_hand);
  std::erase_if(chains, [&](const Chain& chain) {
    return std::ranges::any_of(chain.tensors,
                               [&](const Tensor& each) { return placed.contains(each); });
  });
  for (Chain& chain : chains) cut_into_bands(chain, options.threads);
  std::ranges::copy_if(options.by_hand, std::back_inserter(chains),
                       [](const Chain& chain) { return !chain.is_plain(); });
  return chains;
}

void check_feed(const Tensor& input, const std::vector<Chain>& chains, const Planning& planning) {
  const auto feeds = [&](const Chain& chain) {
    return feed_for(planning, input, chain).has_value();
  };
  const std::optional<size_t> axis = row_axis_of(input);
  if (!axis || (!planning.readers.of(input).empty() && std::ranges::any_of(chains, feeds))) return;
  std::vector<std::string> layers;
  for (const Tensor& reader : planning.readers.of(input))
    layers.push_back(fmt::format("'{}' ({})", reader->name, reader->tag.op));
  fail(ErrorKind::Unsupported,
       "input_by_rows: '{}' of shape {} would have to be held whole for [{}]; expected one chain "
       "of layers on the CPU that goes through its axis {} once and in order{}",
       input->name, to_string(input->dims), fmt::join(layers, ", "), *axis,
       planning.options.chains_for_ram ? "" : ", and the pass 'interleave_strips'");
}

}  // namespace

FusionPlans plan_fusion(const Graph& graph, const Layouts& layouts, const FusionOptions& options) {
  Planning planning{Readers(graph), layouts, options};
  planning.is_fed = !!fed_input_of(planning.readers.order());
  const std::vector<Chain> blocked = options.chains_for_cycles
                                         ? plan_blocks(planning, planning.readers.order())
                                         : std::vector<Chain>();
  FusionPlans result{{std::vector<Chain>()}};
  if (options.goal == Goal::Ram && options.chains_for_ram) result = rings_for_ram(planning);
  if (options.goal == Goal::Cycles && options.chains_for_cycles)
    result.plans[0] = rings_for_cycles(planning, blocked);
  const std::vector<Chain> tightest = result.plans.back();
  for (std::vector<Chain>& chains : result.plans)
    chains = with_given(with_blocks(std::move(chains), blocked, planning), options);
  // A normalization's blocks take some scratch too.
  if (options.goal == Goal::Ram && !blocked.empty())
    result.plans.push_back(with_given(tightest, options));
  for (const std::vector<Chain>& chains : result.plans) {
    verify(chains, graph);
    for (const Tensor& input : graph.inputs) check_feed(input, chains, planning);
  }
  return result;
}

}  // namespace plait
