// Recurrences, which stay loops however many steps they have.
#pragma once

#include <functional>
#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

/// What one step gives: the next states, other values to keep, and whether to go on.
struct Step {
  std::vector<Tensor> states;
  std::vector<Tensor> outputs;
  Tensor proceeds;  // Null for always.
};
using StepFunction =
    std::function<Step(const std::vector<Tensor>& states, const std::vector<Tensor>& rows)>;

/// The last states, and each output of every step, stacked along a new first axis.
struct Scanned {
  std::vector<Tensor> states;
  std::vector<Tensor> outputs;
};

/// Runs `step` `steps` times, on states that start as `initial` and on a row of each sequence.
///
/// `step` is called once, on placeholders, and may read any older tensor. What it builds is
/// computed at every step, so work that needs no state is best done beforehand. An output that is
/// one of the next states costs nothing more. The loop runs once for each dtype among the results
/// in use.
///
/// `starts` and `proceeds` are bools with no axes. From when one is false, no step is computed: the
/// states stay as they are, and the outputs are zeros.
Scanned scan(const Index& steps, const StepFunction& step, const std::vector<Tensor>& initial,
             const std::vector<Tensor>& sequences = {}, const Tensor& starts = nullptr);

/// `first`, and then `combine` of the row before with each of `rows`. The result is all that the
/// loop stores, so it can be made in an output's memory.
Tensor accumulate(const std::function<Tensor(const Tensor&, const Tensor&)>& combine,
                  const Tensor& first, const Tensor& rows);

struct RunningOptions {
  /// Whether each result leaves out the element at its own position.
  bool is_exclusive = false;
  bool is_reversed = false;
};

Tensor cumsum(const Tensor& x, int64_t axis, const RunningOptions& options = {});
Tensor cumprod(const Tensor& x, int64_t axis, const RunningOptions& options = {});

}  // namespace plait::ops
