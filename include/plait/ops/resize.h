// Resampling, as ONNX's Resize specifies it.
#pragma once

#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

enum class Interpolation : uint8_t { Nearest, Linear };

/// Where an element of the result lies in the input.
enum class Coordinates : uint8_t {
  HalfPixel,
  PytorchHalfPixel,
  HalfPixelSymmetric,
  AlignCorners,
  Asymmetric,
};

/// Which neighbour is the nearest.
enum class Rounding : uint8_t { PreferFloor, PreferCeil, Floor, Ceil };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Rounding rounding = Rounding::PreferFloor;
};

Tensor resize(const Tensor& x, const Shape& shape, const ResizeOptions& options);
/// Each extent is multiplied by its scale and rounded down. Coordinates follow the scale as given.
Tensor resize_by(const Tensor& x, const std::vector<double>& scales, const ResizeOptions& options);

}  // namespace plait::ops
