#pragma once

#include <unordered_map>
#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

/// `outputs`, as they would be if made from the replacements. What a replaced tensor was made from
/// is not looked at.
std::vector<Output> replace_tensors(std::vector<Output> outputs,
                                    std::unordered_map<Tensor, Tensor> replacements);

}  // namespace plait::ops
