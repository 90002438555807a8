// Operators that read an image between its pixels, at positions that are known only at run time.
// They are ONNX's operators of the same names, and the channels are first.
#pragma once

#include "plait/ops/nn.h"
#include "plait/ops/resize.h"

namespace plait::ops {

/// What a position beyond the image reads.
enum class Outside : uint8_t { Zeros, Edge, Reflection };

struct SampleOptions {
  Interpolation interpolation = Interpolation::Linear;
  Outside outside = Outside::Zeros;
  /// Whether -1 and 1 are the centres of the end pixels, rather than their outer edges.
  bool aligns_corners = false;
};

/// The last axis of `grid` holds a position, with the image's last axis first.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const SampleOptions& options);
/// Such a grid, from a matrix of (axes, axes + 1) for each image.
Tensor affine_grid(const Tensor& matrices, const Shape& extents, bool aligns_corners);

/// A convolution whose taps are each moved by `offsets`, of which a group of channels shares a set,
/// and weighted by `mask`. That and `bias` may be null.
Tensor deform_conv(const Tensor& x, const Tensor& weights, const Tensor& offsets,
                   const Tensor& bias, const Tensor& mask, const ConvOptions& options,
                   int64_t offset_groups);

struct RegionOptions {
  int64_t rows = 1, columns = 1;
  /// Along each axis of a bin. With 0, there is a sample for each pixel that the bin spans.
  int64_t samples = 0;
  double scale = 1;
  /// Whether corners count from the first pixel's edge. Otherwise a region spans at least a pixel.
  bool has_half_pixels = true;
  bool takes_maximum = false;
};

/// Pools the bins of each region, which is (left, top, right, bottom) in the image x[images[r]].
Tensor roi_align(const Tensor& x, const Tensor& regions, const Tensor& images,
                 const RegionOptions& options);

}  // namespace plait::ops
