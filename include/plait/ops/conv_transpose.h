// The transpose of a convolution, which spreads each element of its input over a window.
#pragma once

#include "plait/ops/nn.h"

namespace plait::ops {

/// Along each axis, element i times tap k adds to element `i * stride + k * dilation - before`.
/// The padding is thus cut off the result; where it is negative, the result grows instead.
///
/// The weights are those of the convolution that is transposed: laid out like `x`, with the input
/// channels for its batch and the output channels of one group for its channels. `bias` may be
/// null.
Tensor conv_transpose(const Tensor& x, const Tensor& weights, const Tensor& bias,
                      const ConvOptions& options);

}  // namespace plait::ops
