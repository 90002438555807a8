// Finding and replacing the sizes of a whole graph.
#include <algorithm>
#include <tuple>
#include <unordered_set>

#include "plait/ir/graph.h"
#include "plait/ir/recurrence.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

Tensor with_sizes(const Tensor& tensor, const Substitution& all) {
  Substitution replacing;
  std::ranges::copy_if(all, std::back_inserter(replacing),
                       [&](const auto& entry) { return contains(tensor->sizes, entry.first); });
  if (replacing.empty()) return tensor;
  TensorNode node = *tensor;
  if (node.recurrence) {
    Recurrence loop = *node.recurrence;
    loop.steps = substitute(loop.steps, replacing);
    loop.step = replace_sizes(loop.step, replacing);
    node.recurrence = std::make_shared<const Recurrence>(std::move(loop));
  }
  for (Var& axis : node.axes) {
    if (!axis.is_free()) continue;
    const Var resized(axis.name(), substitute(axis.length(), replacing));
    replacing.emplace_back(std::exchange(axis, resized), resized);
  }
  for (std::vector<Index>* list : {&node.destination, &node.requirements}) {
    for (Index& index : *list) index = substitute(index, replacing);
  }
  for (Index& length : node.dims) length = substitute(length, replacing);
  node.shape = node.dims.room();
  if (node.body) node.body = substitute(node.body, replacing);
  // It is checked against its operands once those are replaced too.
  return std::make_shared<const TensorNode>(std::move(node));
}

std::vector<Var> computed_sizes_in(const Graph& graph) {
  std::vector<Var> sizes = sizes_in(graph);
  std::erase_if(sizes, [](const Var& size) { return !size.size()->source; });
  return sizes;
}

}  // namespace

std::vector<Var> sizes_in(const Graph& graph) {
  std::vector<Var> sizes;
  std::unordered_set<uint64_t> listed;
  std::unordered_set<Tensor> seen;
  std::vector<Tensor> pending = graph.inputs;
  for (const Output& output : graph.outputs) pending.push_back(output.tensor);
  const std::function<void(const Var&)> add = [&](const Var& size) {
    if (!listed.insert(size.id()).second) return;
    sizes.push_back(size);
    const SizeInfo& info = *size.size();
    if (info.source) pending.push_back(info.source);
    if (info.most) std::ranges::for_each(info.most->sizes(), add);
  };
  for (const Tensor& input : graph.inputs) {
    for (const Index& length : input->dims) std::ranges::for_each(length.sizes(), add);
  }
  while (!pending.empty()) {
    const Tensor tensor = std::move(pending.back());
    pending.pop_back();
    if (!tensor->depends_on_input || !seen.insert(tensor).second) continue;
    std::ranges::for_each(tensor->sizes, add);
    pending.insert(pending.end(), tensor->producers.begin(), tensor->producers.end());
  }
  std::vector<std::pair<uint64_t, size_t>> turns;
  for (const Var& size : sizes) turns.emplace_back(size.size()->turn, turns.size());
  std::ranges::sort(turns);
  std::vector<Var> ordered;
  ordered.reserve(turns.size());
  for (const auto& [turn, position] : turns) ordered.push_back(sizes[position]);
  return ordered;
}

Graph with_size_outputs(Graph graph) {
  std::vector<Output> sources;
  for (const Var& size : computed_sizes_in(graph))
    sources.push_back({"#size" + std::to_string(sources.size()), size.size()->source});
  graph.outputs.insert(graph.outputs.begin(), sources.begin(), sources.end());
  return graph;
}

Graph replace_sizes(const Graph& graph, Substitution given, std::span<const Var> computed,
                    const std::function<Index(const Var&, const Tensor&)>& replace) {
  std::unordered_map<Tensor, Tensor> replacements;
  size_t next = 0;
  for (const Tensor& original : topological_order(graph)) {
    const Tensor resized = with_sizes(original, given);
    Tensor result = with_producers(resized, replacements);
    if (result == resized && resized != original) result = make_tensor(*resized);
    replacements[original] = result;
    for (; next < computed.size() && replacements.contains(graph.outputs[next].tensor); ++next) {
      const Index size = replace(computed[next], replacements.at(graph.outputs[next].tensor));
      given.emplace_back(computed[next], size);
    }
  }
  Graph result = graph;
  for (Tensor& input : result.inputs) input = replacements.at(input);
  for (Output& output : result.outputs) output.tensor = replacements.at(output.tensor);
  return result;
}

Graph rewrite_with_sources(const Graph& graph, const std::function<Graph(const Graph&)>& rewriter) {
  const std::vector<Var> computed = computed_sizes_in(graph);
  if (computed.empty()) return rewriter(graph);
  Graph result = replace_sizes(rewriter(with_size_outputs(graph)), {}, computed,
                               [](const Var& size, const Tensor& source) {
                                 return computed_size(size.name(), source, size.size()->most);
                               });
  result.outputs.erase(result.outputs.begin(), result.outputs.begin() + std::ssize(computed));
  return result;
}

}  // namespace plait
