// Fourier transforms, as matrix products. A signal's last axis holds a real part, and perhaps an
// imaginary one.
#pragma once

#include "plait/ir/graph.h"

namespace plait::ops {

struct FourierOptions {
  bool is_inverse = false;
  /// Whether the signal is real, and its spectrum is only the first half.
  bool is_one_sided = false;
};

/// Along `axis`, with the signal cut or padded to `length`.
Tensor dft(const Tensor& x, int64_t axis, int64_t length, const FourierOptions& options);

/// The transform of each frame of (batch, time, parts), times `window` unless that is null.
Tensor stft(const Tensor& x, int64_t step, int64_t length, const Tensor& window, bool is_one_sided);

/// The triangular weights, of (length / 2 + 1, bands), that take a one-sided spectrum to mel bands.
Tensor mel_weights(int64_t bands, int64_t length, int64_t sample_rate, double low_hertz,
                   double high_hertz, DType dtype);

}  // namespace plait::ops
