// Views that move the pixels of each block of an image to its channels or its batch, and back.
#pragma once

#include "plait/ops/nn.h"

namespace plait::ops {

struct BlockOptions {
  int64_t side = 1;
  Layout layout = Layout::ChannelsFirst;
  /// Whether, along the channels, the place in a block varies slower than the original channel.
  bool is_place_major = true;
};

Tensor depth_to_space(const Tensor& x, const BlockOptions& options);
Tensor space_to_depth(const Tensor& x, const BlockOptions& options);

/// The channels are last, and `block` has an extent for each spatial axis. Along the batch, the
/// place in a block varies slowest.
Tensor space_to_batch(const Tensor& x, const Shape& block);
Tensor batch_to_space(const Tensor& x, const Shape& block);

}  // namespace plait::ops
