// Weights of a few bits each, in blocks that share a scale.
#pragma once

#include "plait/ir/graph.h"

namespace plait::ops {

/// The fields of `bits` bits in each uint8, lowest first, side by side along the last axis.
Tensor unpack_bits(const Tensor& bytes, int64_t bits);

/// Each row of a matrix is cut into blocks, and stands for `scale * (field - zero_point)`.
struct BlockWeights {
  Tensor bytes;  // Of shape (rows, blocks, bytes in a block).
  int64_t bits = 4;
  /// Float32, which broadcast to (rows, blocks).
  Tensor scales, zero_points;
};

/// Float32 of shape (rows, blocks * fields in a block).
Tensor dequantize_blocks(const BlockWeights& weights);

/// `x @ dequantize_blocks(weights).T`, with each block of `x` first rounded to int8 at a scale of
/// its own, so that the products are of integers.
Tensor matmul_in_blocks(const Tensor& x, const BlockWeights& weights);

}  // namespace plait::ops
