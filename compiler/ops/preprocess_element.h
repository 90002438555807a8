// The arithmetic of preprocessing.
#pragma once

#include "plait/ops/preprocess.h"

namespace plait::ops {

/// Where the plan's source lands in its image, centred and with its aspect ratio kept.
Rectangle letterboxed(const Preprocessing& plan);

struct FrameInputs {
  Tensor frames;
  /// If there are any, they and `letterbox` take the place of the plan's rectangles.
  Tensor boxes;
  bool letterbox = false;
};

/// The element `at` of a tensor with the type and the quantization of `image`.
Expr preprocessed(const Tensor& image, const std::vector<Index>& at, const Preprocessing& plan,
                  const FrameInputs& inputs);

/// For NV12, in the rows of its first plane.
int64_t bytes_in_pixel(PixelFormat format);

}  // namespace plait::ops
