// Checks that each block of a chain is made before it is read, and is still there by then.
#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "fusion/cuts.h"
#include "fusion/planning.h"
#include "plait/ir/error.h"

namespace plait {
namespace {

void require(const Tensor& tensor, bool is_true, std::string_view fault) {
  if (!is_true) fail(ErrorKind::Value, "'{}' {}", tensor->name, fault);
}

void check_closed(std::span<const Tensor> tensors, const Readers& readers) {
  for (size_t i = 0; i + 1 < tensors.size(); ++i) {
    require(tensors[i], !readers.is_output(tensors[i]), "is an output, so it must be stored whole");
    for (const Tensor& reader : readers.of(tensors[i])) {
      require(tensors[i], holds(tensors.subspan(i + 1), reader),
              fmt::format("is read by '{}', outside the place where it is computed", reader->name));
    }
  }
}

void check_nesting(const SharedLoop& inner, const Cuts& own, const Cuts& outer) {
  const Tensor& last = inner.tensors.back();
  for (const Tensor& tensor : inner.tensors) {
    require(tensor, outer.contains(tensor) == outer.contains(last), "is in loops that cross");
    if (!outer.contains(last)) continue;
    const Cut& cut = outer.at(tensor);
    require(tensor, cut.axis != own.at(tensor).axis, "is cut twice along one axis");
    require(tensor, tensor == last || (cut.kept == 1 && cut.is_in_step_with(outer.at(last))),
            "is read through a window of one loop, so it cannot be computed in a loop inside that");
  }
}

}  // namespace

void check_chain(const Chain& chain, const Readers& readers) {
  for (const Tensor& tensor : chain.tensors)
    require(tensor, tensor == chain.tensors.back() ? can_end_chain(tensor) : can_be_chained(tensor),
            "is a view, or is not computed point by point");
  check_closed(chain.tensors, readers);
  std::vector<Cuts> outer;
  for (const SharedLoop& loop : chain.loops) {
    const Tensor& last = loop.tensors.back();
    require(last, holds(chain.tensors, last), "ends the loop of another kernel");
    require(last, loop.axis < last->shape.size() && loop.length > 0, "has no such blocks");
    check_closed(loop.tensors, readers);
    require(
        last, cut_tensors(loop).has_value(),
        fmt::format("does not move steadily through the layers in its loop along i{}", loop.axis));
    Cuts cuts = cuts_of(loop);
    require(last, loop.band == 0 || slides(cuts), "has bands, but no layer in them has a ring");
    require(last, loop.period == 1 || (loop.band == 0 && !is_free(cuts)),
            "takes turns, which go with neither bands nor a free axis");
    for (const Cuts& around : outer) check_nesting(loop, cuts, around);
    outer.push_back(std::move(cuts));
  }
}

void verify(const std::vector<Chain>& chains, const Graph& graph) try {
  if (chains.empty()) return;
  const Readers readers(graph);
  std::unordered_set<Tensor> taken;
  for (const Chain& chain : chains) {
    check_chain(chain, readers);
    for (const Tensor& tensor : chain.tensors)
      require(tensor, taken.insert(tensor).second, "is in another too");
  }
} catch (const Error& error) {
  throw InternalError(fmt::format("in a chain, {}", error.what()));
}

}  // namespace plait
