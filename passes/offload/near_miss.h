// Why a primitive does not take a layer, in the terms of the model and of the description.
#pragma once

#include "offload/candidates.h"
#include "offload/miss.h"
#include "plait/passes/offload.h"

namespace plait::accelerator {

/// The model's own name for the layer that these tensors make up.
std::string layer_name(const std::vector<Tensor>& chain);

/// None unless a user could expect the primitive to take it. `candidates` are those that it missed.
std::optional<NearMiss> near_miss(const Primitive& primitive,
                                  const std::vector<Candidate>& candidates, const Miss& reason);

}  // namespace plait::accelerator
