// Resampling, as ONNX's Resize specifies it. Stored graphs hold the enumerators' numbers.
#pragma once

#include <optional>
#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

/// Where an element of the result lies in the input.
enum class Coordinates : uint8_t {
  HalfPixel,
  PytorchHalfPixel,
  HalfPixelSymmetric,
  AlignCorners,
  Asymmetric,
  FromEdge,  // Like HalfPixel, but measured from the input's edge.
  Crop,      // Like AlignCorners, between the ends of a region.
};

/// Which neighbour is the nearest.
enum class Rounding : uint8_t { PreferFloor, PreferCeil, Floor, Ceil };

/// The arithmetic that finds the nearest neighbour. It decides ties: 3 / 0.6 is 5 only in float32.
enum class Precision : uint8_t {
  Exact,
  Float32Quotient,  // ONNX Runtime's, which also takes a near miss for a tie.
  Float32Product,   // TFLite's, which resamples each axis that has a scale, even one of 1.
};

struct ResizeOptions {
  Interpolation interpolation = Interpolation::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Rounding rounding = Rounding::PreferFloor;
  /// Whether the filter widens along an axis that shrinks.
  bool antialias = false;
  Precision precision = Precision::Exact;
  /// Whether taps beyond the edge are left out, rather than read at the edge.
  bool excludes_outside = false;
  double cubic_slope = -0.75;
  /// Of the elements that a crop puts outside the input.
  double outside_value = 0;
};

/// What becomes of one axis.
struct Stretch {
  Index extent;
  /// What the coordinates follow, if that is not exactly the ratio of the extents.
  std::optional<double> scale;
  /// The ends of a crop, as fractions of the axis.
  double start = 0, end = 1;
};

Tensor resample(const Tensor& x, const std::vector<Stretch>& axes, const ResizeOptions& options);
Tensor resize(const Tensor& x, const Dims& shape, const ResizeOptions& options);
/// `length * scale`, rounded down. With sizes, the scale must be a multiple of 1/1024.
Index scaled_length(const Index& length, double scale);

/// Each extent is multiplied by its scale and rounded down. Coordinates follow the scale as given.
Tensor resize_by(const Tensor& x, const std::vector<double>& scales, const ResizeOptions& options);

}  // namespace plait::ops
