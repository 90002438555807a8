// Passes from graph to graph. Each one's file opens with an example.
#pragma once

#include <functional>
#include <vector>

#include "plait/ir/graph.h"
#include "plait/target/machine.h"

namespace plait {

/// Gives the outputs of a graph that has no inputs.
using Evaluator = std::function<std::vector<Array>(const Graph&)>;

/// Required first: afterwards a Reduce is always the whole body of a Compute.
Graph isolate_reductions(const Graph& graph);

Graph compose_views(const Graph& graph);
/// Required, to keep the rule of ir/accuracy.h.
Graph widen_scatters(const Graph& graph);
/// Comes before fold_constants, which would dequantize the weights. With `avoids_floats`, it takes
/// halfwords too, and sums that need 64 bits, although a CPU is faster with floats there.
Graph sum_in_integers(const Graph& graph, bool avoids_floats = false);
/// Comes after fold_constants, and before fuse. A result may move by one step.
Graph rescale_in_integers(const Graph& graph, const Evaluator& evaluate);
/// These leave their new constants for fold_constants.
Graph make_signed(const Graph& graph);
Graph centre_weights(const Graph& graph);
/// Comes before fold_constants too. With `may_grow`, a layer has wide weights where that is faster.
Graph inline_unpacking(const Graph& graph, bool may_grow);
/// Afterwards a reduction may have another inside it.
Graph sum_in_blocks(const Graph& graph);
/// Leaves alone the tensors that `spared` has too.
Graph fold_constants(const Graph& graph, const Evaluator& evaluate, const Graph& spared = {});
/// Required. Comes after fold_constants, which makes a literal of the count, and before fuse.
Graph widen_means(const Graph& graph);
/// Changes rounding. Comes after fold_constants, and before fuse.
Graph hoist_scales(const Graph& graph);
Graph eliminate_common(const Graph& graph);
/// These come after compose_views, and before fuse.
Graph keep_last_states(const Graph& graph);
Graph sink_into_steps(const Graph& graph);
/// Afterwards each computed tensor is one kernel, with at most one Reduce, under no condition.
Graph fuse(const Graph& graph);
/// Changes rounding. Leaves the scaling of the weights for fold_constants.
Graph fold_scales(const Graph& graph, const Evaluator& evaluate);
/// A result may move by one step. Leaves the merged constants for fold_constants.
Graph fold_requantization(const Graph& graph);
/// Changes rounding, and what underflows.
Graph defer_softmax(const Graph& graph);
/// These leave the new weights for fold_constants.
Graph fill_dot_products(const Graph& graph, VectorDot dot);
Graph narrow_products(const Graph& graph, VectorDot dot);
/// Changes rounding. The constants may grow to a multiple of `model_bytes`, the constant_bytes of
/// the source.
Graph winograd(const Graph& graph, const Machine& machine, int64_t model_bytes,
               const Evaluator& evaluate);
int64_t constant_bytes(const Graph& graph);
/// Changes what underflows. Comes after the passes that make new weights.
Graph flush_weights(const Graph& graph);
/// Leaves the new biases for fold_constants.
Graph fold_channels(const Graph& graph);

/// Leaves the sums of the weights for fold_constants. With `pads_with_zero_point`, a padded
/// convolution folds too, and so can no longer skip its padding.
Graph fold_zero_points(const Graph& graph, bool pads_with_zero_point);
Graph skip_padding(const Graph& graph);
Graph fold_concats(const Graph& graph);

/// Required last: afterwards each output is a different tensor that is computed.
Graph separate_outputs(const Graph& graph);

}  // namespace plait
