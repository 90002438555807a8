// Recurrences, which stay loops however many steps they have.
#pragma once

#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

/// Runs `step` `steps` times. Its inputs are the states, which start as `initial`, and then a row
/// of each of `sequences`. Its outputs are the next states, and then whatever else is wanted from
/// each step. The results are the last states, and then those others, each stacked along a new
/// first axis.
///
/// The step is the tensors that were made after its first input, and it may read any older one.
/// See Recurrence for `is_conditional`. The loop runs once for each dtype among the results in use.
std::vector<Tensor> scan(int64_t steps, const std::vector<Tensor>& initial,
                         const std::vector<Tensor>& sequences, const Graph& step,
                         bool is_conditional = false);

}  // namespace plait::ops
