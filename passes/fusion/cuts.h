// Following a loop from a tensor into its producers.
#pragma once

#include <algorithm>
#include <span>

#include "plait/passes/chains.h"

namespace plait {

/// That of a loop's last tensor.
Cut cut_into(const Tensor& tensor, size_t axis, int64_t length);

/// How `producer` has to be cut, given the `cuts` of all its `readers`. None if that would keep
/// over `max_kept` blocks, or the whole.
std::optional<Cut> follow(const Tensor& producer, std::span<const Tensor> readers, const Cuts& cuts,
                          int64_t max_kept = INT64_MAX);

/// The cuts of a loop that is known to have some.
Cuts cuts_of(const SharedLoop& loop);

/// How many blocks the cost models count on, which is fewer than there is room for if it is free.
int64_t usual_blocks(const Tensor& tensor, const Cut& cut);
/// If so, any block may be a run's last.
bool is_free(const Cuts& cuts);

/// How many steps a sliding loop takes before it makes the first block of its last tensor.
int64_t count_warm_up(const Cuts& cuts);
/// Those, and the steps up to the last of so many of its blocks.
int64_t count_steps(const Cuts& cuts, const Cut& last, int64_t blocks);

inline bool holds(std::span<const Tensor> tensors, const Tensor& tensor) {
  return std::ranges::find(tensors, tensor) != tensors.end();
}

}  // namespace plait
