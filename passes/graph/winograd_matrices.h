#pragma once

#include "plait/ir/graph.h"

namespace plait {

/// The float32 constants of F(m, 3), with n = m + 2.
struct WinogradMatrices {
  Tensor input;    // n x n
  Tensor weights;  // n*n x 3 x 3: both of its axes at once.
  Tensor output;   // m x n
};

/// `m` is 2 or 4.
WinogradMatrices winograd_matrices(int64_t m);

}  // namespace plait
