// Which part of an operand does a tile read?
#pragma once

#include <span>
#include <vector>

#include "plait/ir/graph.h"

namespace plait {

/// A span for each axis of a tensor. It may reach past the tensor's edges, into its padding.
using Box = std::vector<Span>;

/// A box, in terms of `fixed`, that holds every one of `elements`, which are Reads of one tensor,
/// as all other variables run over their ranges.
Box footprint(const std::vector<Expr>& elements, std::span<const Var> fixed);

}  // namespace plait
