// Gives a tensor of its own to each output that is an input, a constant or another output.
//
//   outputs y, y   =>   z[i] = y[i];  outputs y, z
#include <unordered_set>

#include "plait/passes/graph.h"

namespace plait {

Graph separate_outputs(const Graph& graph) {
  Graph result = graph;
  std::unordered_set<Tensor> taken;
  for (auto& [name, tensor] : result.outputs) {
    if ((tensor->body || tensor->is_opaque()) && taken.insert(tensor).second) continue;
    const std::vector<Var> axes = make_axes(tensor->dims);
    tensor = compute(name, axes, read(tensor, as_indices(axes)), {"output"});
  }
  return result;
}

}  // namespace plait
