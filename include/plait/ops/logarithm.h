// The logarithm that ends a log-softmax which an exporter has spelled out.
#pragma once

#include "plait/ir/graph.h"

namespace plait::ops {

/// log(x). If `x` is a sum of exponentials, of which one is exactly 1 and the others are small,
/// this is log1p of the others, and so keeps the digits that the sum rounds away.
Tensor refined_log(const Tensor& x);

}  // namespace plait::ops
