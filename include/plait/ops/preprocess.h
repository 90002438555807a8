// From a camera's frames to a model's input, as one tensor.
#pragma once

#include <array>
#include <optional>

#include "plait/ops/nn.h"

namespace plait::ops {

/// NV12 and YUYV are BT.601 in limited range: Y in 16..235, and one U and V for each 2x2 pixels, or
/// for each two in a row. RGB565 has its low byte first, unless it is big-endian.
enum class PixelFormat : uint8_t { Rgb, Bgr, Nv12, Yuyv, Rgb565, Rgb565BigEndian, Grey };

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

/// What a caller knows of the frames and of the model's training. The model's input gives the rest.
struct FrameOptions {
  int64_t height = 0, width = 0;
  PixelFormat format = PixelFormat::Rgb;
  /// In bytes. With one, frames are N x rows x stride; otherwise N x H x W x the bytes of a pixel,
  /// or N x rows x W if that is one.
  std::optional<int64_t> row_stride;
  std::optional<Rectangle> crop;
  /// Each frame's crop is then a float32 left, top, right and bottom, in a second input.
  bool has_boxes = false;
  bool letterbox = false;
  double fill = 0;
  bool is_bgr = false;
  std::array<double, 3> mean{0, 0, 0}, deviation{1, 1, 1};
};

/// `model`, with uint8 frames (and then any boxes) in the place of its input `image`.
Graph preprocess(const Graph& model, const Tensor& image, const FrameOptions& options);

/// What made `tensor`, if it is a float image that a Preprocessing describes in full.
std::optional<Preprocessing> preprocessing_of(const Tensor& tensor);

}  // namespace plait::ops
