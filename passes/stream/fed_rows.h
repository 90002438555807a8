// An input that a callback gives, a row at a time, to the one chain that reads it.
//
//   for step ordered { read_rows(ring, ends[step], ends[step + 1]);  the chain's layers }
#pragma once

#include <optional>

#include "plait/passes/chains.h"
#include "plait/passes/streaming.h"

namespace plait {

/// The input that `tensors` read by rows, or null.
Tensor fed_input_of(std::span<const Tensor> tensors);

struct RowFeed {
  /// How many rows have been asked for before each step, and after the last.
  std::vector<int64_t> ends;
  int64_t kept = 0;
};
/// For a chain's one loop. None if that would keep all the rows.
std::optional<RowFeed> plan_feed(const Tensor& input, const SharedLoop& loop);

Place ring_of_rows(const Tensor& input, int64_t kept);

/// What a step starts with. `callback` is the buffer of the input's port.
Stmt read_rows(const Tensor& input, const RowFeed& feed, const Buffer& callback, const Buffer& ring,
               const Var& step);

}  // namespace plait
