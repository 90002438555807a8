// The layers of neural networks. A half is computed in Float32, and rounded once at the end.
#pragma once

#include <vector>

#include "plait/ir/graph.h"
#include "plait/ops/view.h"

namespace plait::ops {

/// NumPy's matmul: leading axes broadcast, and a 1-D operand is a row or a column.
Tensor matmul(const Tensor& a, const Tensor& b);
/// A float16 operand counts as float32, and is converted as it is read, so weights keep their size.
Tensor widening_matmul(const Tensor& a, const Tensor& b);

/// NCHW and NHWC, for any number of spatial axes.
enum class Layout : uint8_t { ChannelsFirst, ChannelsLast };

/// How a window slides along one spatial axis.
struct Slide {
  int64_t stride = 1;
  int64_t dilation = 1;
  Padding padding;
};

struct ConvOptions {
  std::vector<Slide> slides;  // One for each spatial axis.
  int64_t groups = 1;
  Layout layout = Layout::ChannelsFirst;
};

/// The weights are laid out like `x`, with output channels for its batch. `bias` may be null.
Tensor conv(const Tensor& x, const Tensor& weights, const Tensor& bias, const ConvOptions& options);

struct PoolOptions {
  Shape kernel;
  std::vector<Slide> slides;
  /// Keeps a last window that overhangs the padding, unless it starts beyond the input.
  bool ceil_mode = false;
  Layout layout = Layout::ChannelsFirst;
};

Tensor max_pool(const Tensor& x, const PoolOptions& options);
Tensor avg_pool(const Tensor& x, const PoolOptions& options, bool count_include_pad);
/// The `norm` of each window.
Tensor lp_pool(const Tensor& x, const PoolOptions& options, int64_t p);

/// Where in the flattened `x` each window first reaches its peak. The channels are first. With
/// `is_column_major`, the pixels of a channel are numbered from the first spatial axis on.
Tensor max_pool_positions(const Tensor& x, const PoolOptions& options, bool is_column_major);
/// Zeros of `shape`, with each element of `x` at its flat position.
Tensor max_unpool(const Tensor& x, const Tensor& positions, const Shape& shape);

/// Adds windows of (batch, channels * taps, windows) into the images that they would be cut from.
Tensor col2im(const Tensor& columns, const Shape& image, const Shape& kernel,
              const std::vector<Slide>& slides);

Tensor softmax(const Tensor& x, int64_t axis);
Tensor log_softmax(const Tensor& x, int64_t axis);

/// With fixed statistics. The four parameters have one value for each position along `axis`.
Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon, int64_t axis);
/// Over the axes from `axis` on. `scale` and `bias` broadcast to `x`, and may be null.
Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon,
                  int64_t axis);
/// The same without the mean.
Tensor rms_norm(const Tensor& x, const Tensor& scale, double epsilon, int64_t axis);
/// Over each group of the channels on axis 1, and the axes after it. `scale` and `bias` have a
/// value for each channel, or else for each group.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& bias,
                  double epsilon);
Tensor instance_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon);
/// (x - mean) / (deviation + epsilon)
Tensor standardize(const Tensor& x, const Axes& axes, double epsilon);
/// `x` over its `norm` along `axis`, or zeros where that is 0.
Tensor lp_normalize(const Tensor& x, int64_t p, int64_t axis);
/// x / (bias + alpha * the mean square of `size` neighbours on axis 1) ^ beta
Tensor local_response_norm(const Tensor& x, int64_t size, double alpha, double beta, double bias);

}  // namespace plait::ops
