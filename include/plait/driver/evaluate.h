#pragma once

#include <vector>

#include "plait/ir/graph.h"

namespace plait {

/// The outputs of a graph with no inputs: interpreted where that is quick, and otherwise compiled
/// for this CPU and run.
std::vector<Array> evaluate_constants(const Graph& graph);

}  // namespace plait
