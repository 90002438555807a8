#pragma once

#include "plait/ir/graph.h"

namespace plait::verifier {

/// Throws Error unless every static index of a Compute or an Update stays within its tensor.
void prove_in_bounds(const Tensor& tensor);

}  // namespace plait::verifier
