// Models whose input arrives a piece at a time. docs/streaming.md gives the rules.
#pragma once

#include <optional>

#include "plait/ir/graph.h"

namespace plait {

/// A model over a window of time as one step, with hidden state. Throws Error, naming a layer, if
/// the steps could not give what the model does.
Graph incremental(const Graph& model, int64_t axis, int64_t step);
/// For an output of such a step that keeps the time axis.
std::optional<int64_t> delay_of(const Tensor& output);

/// The tag of an Update that writes only slots of a ring that this run and later ones do not need.
inline constexpr const char* kRing = "ring";

/// Marks the largest input as one whose rows a callback gives. The fusion planner then puts all its
/// readers in one chain.
Graph feed_by_rows(const Graph& graph);
/// For an input with that mark.
std::optional<size_t> row_axis_of(const Tensor& tensor);

}  // namespace plait
