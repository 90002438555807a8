#pragma once

#include <vector>

#include "plait/ir/graph.h"

namespace plait {

/// A tensor that appears whole and unchanged inside another.
struct Part {
  Tensor tensor;
  std::vector<Var> axes;
  std::vector<Index> position;  // Where its element `axes` is in the other.
};

/// The parts of `whole`, as a concatenation, a pad, a reshape or a transpose has.
std::vector<Part> find_parts(const Tensor& whole);

/// The tensor that `whole` is, but in blocks that are filled out with a literal.
std::optional<Part> find_blocked_part(const Tensor& whole);

/// The most pieces worth cutting `expr` into: enough for every side of its conditions.
size_t piece_limit(const Expr& expr);

}  // namespace plait
