#pragma once

#include <unordered_map>

#include "plait/ir/graph.h"
#include "plait/ir/machine.h"

namespace plait {

/// The `m` of F(m, 3) for each convolution that is worth rewriting.
std::unordered_map<Tensor, int64_t> choose_winograd_sizes(const Graph& graph,
                                                          const Machine& machine,
                                                          int64_t model_bytes);

}  // namespace plait
