#pragma once

#include <span>

#include "partition/assign_stages.h"

namespace plait::partitioning {

/// The fragments of one stage as one subgraph, whose inputs are `operands` and outputs `results`.
Subgraph join_fragments(std::span<const Unit* const> units, std::span<const Tensor> operands,
                        std::span<const Tensor> results);

}  // namespace plait::partitioning
