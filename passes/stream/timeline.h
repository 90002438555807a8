// Finds what a shift of the input's window does to each tensor.
#pragma once

#include <optional>
#include <unordered_map>

#include "plait/ir/graph.h"

namespace plait {

/// A tensor whose frames move with the window: each is the same function of a later part of the
/// input.
struct Stream {
  size_t axis = 0;
  int64_t rate = 1;  // The input's frames from one of its own to the next.
  /// The frames of which that is true. The others depend on padding, which `padded` added first.
  int64_t first = 0, last = 0;
  Tensor padded;
  Expr body;  // Of those frames.
};
using Streams = std::unordered_map<Tensor, Stream>;

/// Any other tensor that reads a stream is computed whole, for each window. Throws Error, naming a
/// layer, if that needs padded frames, or if a layer after it would have to be computed whole too.
Streams find_streams(const Graph& graph, size_t axis);

}  // namespace plait
