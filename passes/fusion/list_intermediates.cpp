// Says, in words, how a plan keeps each tensor, and why.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/access.h"
#include "fusion/cuts.h"
#include "fusion/planning.h"

namespace plait {
namespace {

Intermediate kept_inside(const Tensor& tensor, const Chain& chain, std::span<const Cuts> loops) {
  Intermediate kept{tensor->name, "block", tensor->bytes(),
                    chain.loops.empty()
                        ? "it is part of a normalization that has too few rows to cut"
                        : "each block of its readers needs one block of it"};
  for (size_t i = 0; i < loops.size(); ++i) {
    const auto found = loops[i].find(tensor);
    if (found == loops[i].end() || tensor == chain.loops[i].tensors.back()) continue;
    const Cut& cut = found->second;
    kept.bytes = kept.bytes / tensor->shape[cut.axis] * cut.length * cut.kept;
    if (cut.kept == 1) continue;
    kept.choice = "ring";
    kept.reason = fmt::format("its readers need only {} of the {} points of axis {} at a time",
                              cut.length * cut.kept, tensor->shape[cut.axis], cut.axis);
  }
  return kept;
}

// Whether some axis of each reader moves along `tensor`, and leaves most of it behind.
bool is_read_in_pieces(const Tensor& tensor, const Planning& planning) {
  return std::ranges::all_of(planning.readers.of(tensor), [&](const Tensor& reader) {
    for (size_t axis = 0; axis < reader->shape.size(); ++axis) {
      Cut cut = cut_into(reader, axis, 1);
      cut = cut_into(reader, axis, even_length(reader, cut).value_or(1));
      if (!planning.is_vector_axis(reader, axis) && follow(tensor, {&reader, 1}, {{reader, cut}}))
        return true;
    }
    return false;
  });
}

const char* reason_to_store(const Tensor& tensor, const Planning& planning,
                            const std::unordered_set<Tensor>& placed) {
  const std::vector<Tensor>& readers = planning.readers.of(tensor);
  const auto packs = [](const Tensor& each) { return each->tag.op == kPack; };
  if (packs(tensor) || std::ranges::any_of(readers, packs))
    return "a product is faster in another layout, by more than the copy costs";
  if (is_view(tensor)) return "it is a view that its readers could not take in";
  if (is_wide(tensor) || std::ranges::any_of(readers, is_wide))
    return "it or a reader has too many operands to fuse";
  if (!can_be_chained(tensor)) return "an update, a loop or an accelerator writes it";
  if (std::ranges::any_of(readers, [](const Tensor& reader) { return is_view(reader); }))
    return "a view reads it, and is the same memory unless a copy is listed";
  if (!std::ranges::all_of(readers, can_be_chained))
    return "an update, a loop or an accelerator reads it";
  const FusionOptions& options = planning.options;
  const auto is_placed = [&](const Tensor& each) { return placed.contains(each); };
  if (is_placed(tensor) || std::ranges::any_of(readers, is_placed)) return "the schedule says so";
  if (!(planning.goal == Goal::Ram ? options.chains_for_ram : options.chains_for_cycles))
    return "the pass that would chain it is disabled";
  if (planning.goal == Goal::Ram) {
    return is_read_in_pieces(tensor, planning)
               ? "chaining it would save too little of the arena to repay its cycles"
               : "a reader needs all of it at once";
  }
  if (tensor->bytes() <= planning.machine.caches.l2_bytes) return "it fits the cache";
  if (!is_read_in_pieces(tensor, planning)) return "a reader needs all of it at once";
  return "fusing it would cost more, in work done twice and weights read again, than it saves";
}

}  // namespace

std::vector<Intermediate> list_intermediates(const Graph& graph, const Layouts& layouts,
                                             const FusionOptions& options,
                                             const std::vector<Chain>& chains) {
  const Planning planning{Readers(graph), layouts, options};
  std::unordered_map<Tensor, Intermediate> inside;
  for (const Chain& chain : chains) {
    std::vector<Cuts> loops;
    std::ranges::transform(chain.loops, std::back_inserter(loops), cuts_of);
    for (const Tensor& tensor : std::span(chain.tensors).first(chain.tensors.size() - 1))
      inside.emplace(tensor, kept_inside(tensor, chain, loops));
  }
  const std::unordered_set<Tensor> placed = tensors_in(options.by_hand);
  std::vector<Intermediate> intermediates;
  for (const Tensor& tensor : planning.readers.order()) {
    if ((!tensor->body && !tensor->is_opaque()) || planning.readers.is_output(tensor)) continue;
    const auto found = inside.find(tensor);
    intermediates.push_back(found != inside.end()
                                ? found->second
                                : Intermediate{tensor->name, "store", tensor->bytes(),
                                               reason_to_store(tensor, planning, placed)});
  }
  return intermediates;
}

}  // namespace plait
