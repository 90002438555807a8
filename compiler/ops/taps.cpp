#include "taps.h"

#include <algorithm>
#include <cmath>

#include "resized_axis.h"

namespace plait::ops {
namespace {

constexpr double kCubicSlope = -0.75;

Tensor weights_of(const Tensor& at, const Tensor& base, const Tensor& offsets, Interpolation mode) {
  const Tensor one = like(at, 1), distance = abs(at - base - offsets);
  if (mode == Interpolation::Nearest) return broadcast_to(one, distance->dims);
  if (mode == Interpolation::Linear) {
    // An infinite coordinate has no fraction, and reads only the border.
    return where(equal(abs(at), HUGE_VAL), one - offsets, one - distance);
  }
  const auto number = [&](double value) { return like(at, value); };
  return where(logical_or(equal(offsets, 0), equal(offsets, 1)),
               cubic_near(distance, kCubicSlope, number), cubic_far(distance, kCubicSlope, number));
}

Tensor reflected(const Tensor& positions, int64_t extent, bool aligns_corners) {
  const int64_t repeated = aligns_corners ? 0 : 1;
  const int64_t period = std::max<int64_t>(2 * (extent - 1 + repeated), 1);
  const Tensor phase = positions - multiply(floor(divide(positions, period)), period);
  return minimum(phase, like(phase, static_cast<double>(period - repeated)) - phase);
}

}  // namespace

Taps taps_at(const Tensor& at, int64_t extent, const SampleOptions& options) {
  check_at_least("sampling", "an image with an extent of", extent, 1);
  const Interpolation mode = options.interpolation;
  const bool is_cubic = mode == Interpolation::Cubic;
  Shape column(rank_of(at) + 1, 1);
  if (mode != Interpolation::Nearest) column[0] = is_cubic ? 4 : 2;
  const Tensor offsets = table("offsets", at->dtype, column, [&](int64_t tap) {
    return static_cast<double>(is_cubic ? tap - 1 : tap);
  });
  const Tensor base = mode == Interpolation::Nearest ? round(at) : floor(at);

  Tensor positions = base + offsets;
  if (options.outside == Outside::Reflection) {
    positions = reflected(positions, extent, options.aligns_corners);
  }
  Tensor whole = clip(cast(positions, DType::Int32), 0, extent - 1);
  if (options.outside == Outside::Zeros) {
    const Tensor is_inside = logical_and(greater_equal(positions, 0), less(positions, extent));
    whole = where(is_inside, whole, like(whole, -1));
  }
  return {whole, weights_of(at, base, offsets, mode)};
}

Expr sample(const Tensor& x, const Indices& plane, const std::vector<Taps>& axes,
            const std::vector<Indices>& selected, Op reducer, std::vector<Var> also_over) {
  Indices pixel = plane;
  Expr is_inside, weight;
  for (size_t d = 0; d < axes.size(); ++d) {
    also_over.emplace_back("tap", axes[d].positions->dims[0]);
    const Indices entry = joined(Indices{also_over.back()}, selected[d]);
    const Expr position = read(axes[d].positions, entry), own = read(axes[d].weights, entry);
    pixel.push_back(to_index(maximum(position, 0), x->dims[pixel.size()]));
    is_inside =
        d == 0 ? greater_equal(position, 0) : bitwise_and(is_inside, greater_equal(position, 0));
    weight = d == 0 ? own : weight * own;
  }
  const Expr value = read(x, pixel);
  return reduce(reducer, also_over, select(is_inside, value, like(value, 0)) * weight);
}

}  // namespace plait::ops
