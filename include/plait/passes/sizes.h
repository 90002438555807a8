// The passes that only a graph with sizes needs. ir/sizes.h says what those are.
#pragma once

#include <map>
#include <string>

#include "plait/ir/graph.h"

namespace plait {

struct Bound {
  int64_t most = 1;
  /// The value to tune the code for. With 0, that is `most`.
  int64_t usual = 0;
};
/// By the sizes' names.
using Bounds = std::map<std::string, Bound>;

/// Comes before all the other passes. Throws Error if a size needs a bound and has none.
Graph bind_sizes(const Graph& graph, const Bounds& bounds, uint64_t seed = 0);

/// The tag of the check that a size of the state is what it was in the last run.
inline constexpr const char* kSameSize = "same_size";

/// The bytes of the largest tensor that has free dimensions, at those bounds. It may be far too
/// many.
double largest_bytes(const Graph& graph, const Bounds& bounds);

/// The tag of an Update that append_in_place made.
inline constexpr const char* kAppend = "append";
/// Comes after compose_views.
Graph append_in_place(const Graph& graph);

}  // namespace plait
