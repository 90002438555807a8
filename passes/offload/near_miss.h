// Why a primitive does not take a layer, in the terms of the model and of the description.
#pragma once

#include "offload/candidates.h"
#include "offload/miss.h"
#include "plait/passes/offload.h"

namespace plait::accelerator {

/// The model's own name for the layer that these tensors make up.
std::string layer_name(const std::vector<Tensor>& chain);

/// One for each primitive that a user could expect to take the layer. `longest` is its longest
/// candidate as it was written, and `misses` are over all of its forms.
std::vector<NearMiss> near_misses(const Accelerator& accelerator, const Candidate& longest,
                                  const Misses& misses);

}  // namespace plait::accelerator
