// Turns hidden state whose next value only adds to it into a store of what is new.
//
//   next[i: past + n] = i < past ? cache[i] : fresh[i - past]
//   =>  next = cache with (i: n) [past + i] = fresh[i]
//
// The variable then has room for the next value, and placement gives both the same memory. A run
// that fails has written only beyond the length that the state still has. A ring is such a store
// already, and only needs the same memory.
#include <algorithm>

#include "analysis/access.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/sizes.h"
#include "plait/passes/streaming.h"

namespace plait {
namespace {

// The only axis along which the two differ.
std::optional<size_t> growing_axis(const Tensor& before, const Tensor& after) {
  if (after->kind != TensorKind::Compute || before->dims.is_fixed()) return std::nullopt;
  const size_t axis = std::ranges::mismatch(before->dims, after->dims).in1 - before->dims.begin();
  if (axis == before->dims.size()) return std::nullopt;
  Dims grown = before->dims;
  grown[axis] = after->dims[axis];
  const bool grows = grown == after->dims && always_holds(grown[axis] - before->dims[axis]);
  return grows ? std::optional(axis) : std::nullopt;
}

bool starts_with(const Tensor& after, const Tensor& before) {
  const std::vector<Index> at = as_indices(make_axes(before->dims));
  Expr element = read(after, at);
  while (element && element->tensor && element->tensor->kind == TensorKind::Compute)
    element = definition_of(element);
  return element == read(before, at);
}

Tensor appended(const Tensor& after, const Tensor& room, size_t axis, const Index& start) {
  TensorNode node = *after;
  node.kind = TensorKind::Update;
  node.base = room;
  node.axes[axis] = Var("new", after->dims[axis] - start);
  node.destination = as_indices(node.axes);
  node.destination[axis] = node.destination[axis] + start;
  node.body = substitute(after->body, {{after->axes[axis], node.destination[axis]}});
  node.merged.push_back(std::exchange(node.tag, {kAppend}).op);
  return make_tensor(std::move(node));
}

}  // namespace

Graph append_in_place(const Graph& graph) {
  if (graph.initial_state.empty()) return graph;
  const std::vector<Tensor> order = topological_order(graph);
  // These are used as a whole, and so must stay dense.
  const auto is_operand = [&](const Tensor& tensor) {
    return std::ranges::any_of(order, [&](const Tensor& reader) {
      return reader->base == tensor || std::ranges::count(reader->operands, tensor) > 0;
    });
  };

  Graph result = graph;
  const std::unordered_map<Tensor, int> readers = count_readers(graph);
  std::unordered_set<Tensor> rings;
  std::unordered_map<Tensor, Tensor> replacements;
  std::unordered_map<Tensor, std::pair<Tensor, size_t>> growing;
  for (size_t i = 1; i <= graph.initial_state.size(); ++i) {
    const Tensor& before = graph.inputs[graph.inputs.size() - i];
    const Tensor& after = graph.outputs[graph.outputs.size() - i].tensor;
    if (after->tag.op == kRing && after->base == before && readers.at(before) == 1)
      rings.insert(after);
    const std::optional<size_t> axis = growing_axis(before, after);
    if (!axis || !starts_with(after, before) || after->body->has_reduce || is_operand(before) ||
        is_operand(after) || std::ranges::count(graph.outputs, after, &Output::tensor) > 1) {
      continue;
    }
    TensorNode room = *before;
    room.dims = after->dims;
    result.inputs[graph.inputs.size() - i] = replacements[before] = make_tensor(std::move(room));
    growing[after] = {before, *axis};
  }
  for (const Tensor& tensor : std::span(order).subspan(graph.inputs.size())) {
    Tensor current = with_producers(tensor, replacements);
    if (const auto found = growing.find(tensor); found != growing.end()) {
      const auto& [before, axis] = found->second;
      current = appended(current, replacements.at(before), axis, before->dims[axis]);
    }
    if (rings.contains(tensor)) {
      TensorNode node = *current;
      node.tag = {kAppend};
      current = make_tensor(std::move(node));
    }
    replacements[tensor] = current;
  }
  for (Output& output : result.outputs) {
    if (replacements.contains(output.tensor)) output.tensor = replacements.at(output.tensor);
  }
  return result;
}

}  // namespace plait
