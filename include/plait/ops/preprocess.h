// From a camera's frames to a model's input, as one tensor.
#pragma once

#include <array>
#include <optional>

#include "plait/ops/nn.h"

namespace plait::ops {

enum class PixelFormat : uint8_t { Rgb, Bgr, Nv12 };

struct Rectangle {
  int64_t top = 0, left = 0, height = 0, width = 0;
};

/// `source` of each frame is resized bilinearly into `destination` of the model's image, the rest
/// of which is `fill`. Then a channel's value is (value - mean) / deviation.
struct Preprocessing {
  int64_t frames = 1, frame_height = 0, frame_width = 0;
  PixelFormat format = PixelFormat::Rgb;
  Rectangle source;
  int64_t height = 0, width = 0;
  Rectangle destination;
  double fill = 0;
  /// The model's, as is the order of `mean` and `deviation`.
  bool is_bgr = false;
  Layout layout = Layout::ChannelsFirst;
  std::array<double, 3> mean{0, 0, 0}, deviation{1, 1, 1};
};

/// What made `tensor`, if it is a float image that these fields describe in full.
std::optional<Preprocessing> preprocessing_of(const Tensor& tensor);

}  // namespace plait::ops
