// Chains that advance row by row, grown from their results towards the inputs.
#pragma once

#include "fusion/planning.h"
#include "stream/fed_rows.h"

namespace plait {

/// Testing whether a tensor has a block at this step, and starting its loops.
inline constexpr double kCyclesInStep = 60;

struct Rows {
  std::vector<Tensor> tensors;
  /// The last goes along the rows. Those before it take one point at a time, as of a batch.
  std::vector<Cuts> loops;

  /// `result` alone, in blocks of at least `length`. None if it cannot be cut along `axis`.
  static std::optional<Rows> start(const Planning& planning, const Tensor& result, size_t axis,
                                   int64_t length);

  const Cut& cut_of(const Tensor& tensor) const { return loops.back().at(tensor); }

  /// Gives 1 if `producer` has joined, and 0 if it cannot, or would warm up for too many steps.
  /// Otherwise it could, if the blocks were so many times as long.
  int64_t join(const Planning& planning, const Tensor& producer, int64_t max_warm_up);

  /// What is stored at a time of a tensor inside.
  int64_t kept_bytes(const Tensor& tensor) const {
    return block_bytes(tensor, loops) * cut_of(tensor).kept;
  }

  /// What cutting `tensor` adds to its cycles, on one thread.
  double overhead(const Planning& planning, const Tensor& tensor) const;

  /// Within a step, tensors that would still leave the cache go block by block.
  Chain as_chain(const Planning& planning) const;
};

/// Where that is faster than `blocked`.
std::vector<Chain> rings_for_cycles(const Planning& planning, const std::vector<Chain>& blocked);

FusionPlans rings_for_ram(const Planning& planning);

/// None unless `chain` has all the readers of `input`, and goes through its rows once, in order.
std::optional<RowFeed> feed_for(const Planning& planning, const Tensor& input, const Chain& chain);

}  // namespace plait
