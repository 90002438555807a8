// Finds the runs that need a tensor, where sizes alone decide that.
//
//   y[i] = taken >= 1 ? a[i] : b[i]   =>   a, and all that only it reads, when taken >= 1
#pragma once

#include <unordered_map>

#include "plait/ir/graph.h"

namespace plait {

/// A condition for each tensor that only some runs need. It has only sizes that are known by then.
using Demands = std::unordered_map<Tensor, Index>;

/// The graph's first outputs are the `computed` sizes, or null for what is always wanted. Such an
/// output is needed only where its size is.
Demands find_demands(const Graph& graph, std::span<const Var> computed);

/// For a graph whose sizes are bound.
Demands find_demands(const Graph& graph);

inline Conditions demand_for(const Tensor& tensor, const Demands& demands) {
  const auto found = demands.find(tensor);
  return found == demands.end() ? Conditions() : Conditions{found->second};
}

}  // namespace plait
