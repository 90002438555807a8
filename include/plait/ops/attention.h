// Attention, as a product, a softmax and a product. The fusion planner makes them one kernel.
#pragma once

#include <optional>

#include "plait/ir/graph.h"

namespace plait::ops {

struct AttentionOptions {
  /// By default, 1 over the square root of the keys' size.
  std::optional<double> scale;
  /// If positive, scores are squashed by a tanh to lie within it.
  double soft_cap = 0;
  /// How many keys before its own position a query sees, and how many after. A causal one sees none
  /// after.
  std::optional<int64_t> behind, ahead;
  /// The position of the first query among the keys.
  Index first_position;
  bool has_double_softmax = false;
};

struct Attended {
  Tensor result;
  /// The steps on the way, with an axis of queries and one of keys, in the arithmetic type.
  Tensor scores, capped, logits, weights;
};

/// The last two axes are position and feature, and the others broadcast. The keys and values may
/// also have fewer heads on the axis before those, each of which serves a run of the queries'.
///
/// `mask` is true where a query sees a key, or else is added to the scores. `lengths` says for each
/// position on the first axis how many keys are in use, of which the queries' are the last. Either
/// may be null. A query that sees no key gives zeros.
Attended attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                   const Tensor& mask = nullptr, const Tensor& lengths = nullptr,
                   const AttentionOptions& options = {});

/// From (batch, position, heads * features) to (batch, heads, position, features), and back.
Tensor split_heads(const Tensor& x, int64_t heads);
Tensor merge_heads(const Tensor& x);

/// Turns pairs of the first features by angles, whose `cosines` and `sines` broadcast to them. The
/// pairs are neighbours if `is_interleaved`, and otherwise half of those features apart.
Tensor rotary_embedding(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                        bool is_interleaved);

}  // namespace plait::ops
