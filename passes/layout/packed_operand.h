// The ways to copy an operand of a product so that its register tiles read it faster.
#pragma once

#include <vector>

#include "plait/passes/placement.h"
#include "plait/target/machine.h"

namespace plait {

struct PackedOperand {
  Tensor source, copy;
  Layout layout;
  /// The layer's body, reading the copy.
  Expr body;
};

/// `layer` is a contraction, or a transform.
std::vector<PackedOperand> ways_to_pack(const Tensor& layer, const Layouts& layouts,
                                        const Machine& machine);

size_t innermost_axis(const Tensor& tensor, const Layouts& layouts);

}  // namespace plait
