#pragma once

#include "plait/ir/graph.h"

namespace plait {

/// The constants of F(m, 3), with n = m + 2.
struct WinogradMatrices {
  Tensor input;    // n x n
  Tensor weights;  // n*n x 3 x 3: both of its axes at once.
  Tensor output;   // m x n
  /// With whole matrices, the result is what they give, times `inverse` and shifted right.
  int64_t inverse = 1;
  int shift = 0;
  /// How many times larger than the largest weight a transformed one can be, if they are whole.
  int64_t weight_growth = 1;
};

/// `m` is 2 or 4. They are float32, or with `is_whole` int32 for the output and int16 for the
/// others. A whole `input` makes a tile at most 100 times larger, so one of bytes fits halfwords.
WinogradMatrices winograd_matrices(int64_t m, bool is_whole);

}  // namespace plait
