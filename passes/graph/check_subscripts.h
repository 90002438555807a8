#pragma once

#include "plait/ir/graph.h"

namespace plait {

/// Makes safe what the verifier leaves alone: the subscripts that have sizes, or are on free axes.
Tensor with_safe_subscripts(const Tensor& tensor);

}  // namespace plait
