#pragma once

#include "plait/ir/graph.h"

namespace plait {

/// The constants of F(m, 3), with n = m + 2.
struct WinogradMatrices {
  Tensor input;    // n x n
  Tensor weights;  // n*n x 3 x 3: both of its axes at once.
  Tensor output;   // m x n
};

/// `m` is 2 or 4. They are float32, or with `is_whole` integers that give four times the result:
/// int32 for the output and int16 for the others. Only F(2, 3) has those.
WinogradMatrices winograd_matrices(int64_t m, bool is_whole);

}  // namespace plait
