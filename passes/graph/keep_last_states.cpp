// Stops a Scan from keeping every value of a state whose readers want only the last.
//
//   scan h = 49 steps (stacked h0, ..);  y[i] = h[49*96 + i]
//   =>  scan h = 49 steps (carried h0, ..);  y[i] = h[96 + i]
#include <algorithm>

#include "analysis/subexpressions.h"
#include "fusion/planning.h"
#include "plait/ir/recurrence.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// Which of the step's outputs holds all that `offset` reaches.
std::optional<size_t> owner_of(const Index& offset, const Tensor& scan) {
  const std::vector<Slots> layout = lay_out(*scan->recurrence);
  for (size_t i = 0; i < layout.size(); ++i) {
    const Interval within = (offset - layout[i].start).range();
    if (scan->recurrence->step.outputs[i].tensor->dtype == scan->dtype && within.min >= 0 &&
        within.max < (layout[i].count * layout[i].size).constant())
      return i;
  }
  return std::nullopt;
}

// Null if no state changes.
Tensor shortened(const Tensor& scan, const Tensor& original, const Readers& readers) {
  if (!scan->recurrence || !scan->sizes.empty() || readers.is_output(original)) return nullptr;
  Recurrence loop = *scan->recurrence;
  const std::vector<Slots> layout = lay_out(loop);
  std::ranges::replace(loop.roles, Role::Stacked, Role::Carried);
  for (const Tensor& reader : readers.of(original)) {
    if (reader->kind != TensorKind::Compute) return nullptr;
    for (const Expr& element : reads_of(reader->body, original)) {
      const Index& offset = element->indices[0];
      const std::optional<size_t> owner = owner_of(offset, scan);
      if (!owner) return nullptr;
      if (*owner < loop.carried() && (offset - layout[*owner].before(loop.steps)).range().min < 0)
        loop.roles[*owner] = scan->recurrence->roles[*owner];
    }
  }
  if (loop.roles == scan->recurrence->roles) return nullptr;
  TensorNode node = *scan;
  node.dims = Dims{result_size(loop, scan->dtype)};
  node.shape = node.dims.room();
  node.recurrence = std::make_shared<const Recurrence>(std::move(loop));
  return make_tensor(std::move(node));
}

Expr moved(const Expr& element, const Tensor& shorter) {
  const Tensor& scan = element->tensor;
  const size_t owner = owner_of(element->indices[0], scan).value_or(0);
  const auto last_in = [&](const Tensor& each) {
    return lay_out(*each->recurrence)[owner].after(each->recurrence->steps - 1);
  };
  return read(shorter, {element->indices[0] - last_in(scan) + last_in(shorter)});
}

}  // namespace

Graph keep_last_states(const Graph& graph) {
  const Readers readers(graph);
  std::unordered_map<Tensor, Tensor> shorter;
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    if (Tensor scan = shortened(tensor, original, readers)) shorter[tensor] = std::move(scan);
    const auto is_shortened = [&](const Tensor& producer) { return shorter.contains(producer); };
    if (std::ranges::none_of(tensor->producers, is_shortened)) return tensor;
    return rewrite_reads(tensor, [&](const Expr& element) {
      return is_shortened(element->tensor) ? moved(element, shorter.at(element->tensor)) : element;
    });
  });
}

}  // namespace plait
