// The pixels around positions that are known only at run time.
#pragma once

#include "plait/ops/sampling.h"
#include "support.h"

namespace plait::ops {

/// Along one axis of an image, what each sample reads. The first axis counts the taps.
struct Taps {
  Tensor positions;  // -1 reads a zero.
  Tensor weights;
};

/// For coordinates `at`, in which the centre of each pixel is a whole number.
Taps taps_at(const Tensor& at, int64_t extent, const SampleOptions& options);

/// Reduces the weighted pixels of x[plane...] that an entry of each axis's taps selects.
Expr sample(const Tensor& x, const Indices& plane, const std::vector<Taps>& axes,
            const std::vector<Indices>& selected, Op reducer = Op::Add,
            std::vector<Var> also_over = {});

}  // namespace plait::ops
