#include "replace.h"

#include <algorithm>

namespace plait::ops {

std::vector<Output> replace_tensors(std::vector<Output> outputs,
                                    std::unordered_map<Tensor, Tensor> replacements) {
  const auto is_replaced = [&](const Tensor& tensor) { return replacements.contains(tensor); };
  const auto replaced = [&](const Tensor& tensor) {
    return is_replaced(tensor) ? replacements.at(tensor) : tensor;
  };
  Graph graph{.outputs = outputs};
  for (const auto& [original, replacement] : replacements) graph.inputs.push_back(original);
  for (const Tensor& tensor : topological_order(graph)) {
    if (is_replaced(tensor) || std::ranges::none_of(tensor->producers, is_replaced)) continue;
    replacements[tensor] = with_producers(tensor, replacements);
  }
  for (Output& output : outputs) output.tensor = replaced(output.tensor);
  return outputs;
}

}  // namespace plait::ops
