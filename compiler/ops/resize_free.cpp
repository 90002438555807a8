// Resampling along an axis whose length is known only when the graph runs.
//
// The coordinate of element i is (slope * i + offset) / divisor, all in integers. For a constant
// scale that stays in the index algebra: doubling reads x[i / 2] at any length.
#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "plait/ops/view.h"
#include "resized_axis.h"
#include "support.h"

namespace plait::ops {
namespace {

constexpr int64_t kFinestScale = 1024;

struct Ratio {
  Index to, from;
};

std::optional<Ratio> as_ratio(double scale) {
  const double steps = scale * kFinestScale;
  if (steps != std::round(steps) || steps < 1 || steps > kUnbounded) return std::nullopt;
  const int64_t common = std::gcd(static_cast<int64_t>(steps), kFinestScale);
  return Ratio{static_cast<int64_t>(steps) / common, kFinestScale / common};
}

[[noreturn]] void refuse(const Index& from, const Index& to, std::string_view what) {
  throw NotFreeError(
      fmt::format("resize: received a free length, expected a fixed one for {}", what),
      (from.has_sizes() ? from : to).sizes());
}

Ratio ratio_of(const Index& from, const Stretch& stretch) {
  if (stretch.scale) {
    if (const std::optional<Ratio> ratio = as_ratio(*stretch.scale)) return *ratio;
    refuse(from, stretch.extent, "a scale that is no multiple of 1/1024");
  }
  const Index times = floor_div(stretch.extent, from);
  if (times.is_constant() && times * from == stretch.extent) return {times, 1};
  return {stretch.extent, from};
}

struct Line {
  Index slope, offset, divisor;
};

Line line_for(const Index& from, const Stretch& stretch, Coordinates mode) {
  if (mode == Coordinates::AlignCorners) return {from - 1, 0, plait::max(stretch.extent - 1, 1)};
  const auto [up, down] = ratio_of(from, stretch);
  if (mode == Coordinates::Asymmetric) return {down, 0, up};
  return {down * 2, mode == Coordinates::FromEdge ? down : down - up, up * 2};
}

Expr as_float(const Index& index) { return cast(DType::Float32, index_value(index)); }

// Where the ratio is not a whole number, float32 decides the ties, as it does in other runtimes.
Index nearest_in_floats(const Index& i, const Index& from, const Stretch& stretch,
                        const ResizeOptions& options) {
  const Coordinates mode = options.coordinates;
  const Expr scale = stretch.scale ? literal(DType::Float32, *stretch.scale)
                                   : as_float(stretch.extent) / as_float(from);
  Expr at = add(as_float(i), mode == Coordinates::Asymmetric ? 0 : 0.5) / scale;
  if (mode != Coordinates::Asymmetric && mode != Coordinates::FromEdge) at = subtract(at, 0.5);
  if (mode == Coordinates::AlignCorners)
    at = as_float(i) * as_float(from - 1) / as_float(plait::max(stretch.extent - 1, 1));
  const Expr tie = add(floor(at), 0.5);
  at = select(less_equal(abs(at - tie), 1e-6), tie, at);
  switch (options.rounding) {
    case Rounding::PreferFloor: at = ceil(subtract(at, 0.5)); break;
    case Rounding::PreferCeil: at = floor(add(at, 0.5)); break;
    case Rounding::Ceil: at = ceil(at); break;
    case Rounding::Floor: at = floor(at); break;
  }
  return to_index(minimum(maximum(cast(DType::Int64, at), 0), index_value(from - 1)), from);
}

Index nearest(const Index& i, const Line& line, Rounding rounding) {
  const Index twice = ((i * line.slope) + line.offset) * 2;
  Index bias;
  if (rounding == Rounding::PreferFloor) bias = line.divisor - 1;
  if (rounding == Rounding::PreferCeil) bias = line.divisor;
  if (rounding == Rounding::Ceil) bias = (line.divisor * 2) - 1;
  return floor_div(twice + bias, line.divisor * 2);
}

}  // namespace

Index scaled_length(const Index& length, double scale) {
  if (length.is_constant()) {
    return Scalar::from_float(DType::Int64, static_cast<double>(length.constant()) * scale)
        .as_int();
  }
  const Ratio ratio = ratio_of(length, {.scale = scale});
  return floor_div(length * ratio.to, ratio.from);
}

Tensor resample_free_axis(const Tag& tag, const Tensor& x, size_t along, const Stretch& stretch,
                          const ResizeOptions& options) {
  const Index from = x->dims[along];
  const Coordinates mode = options.coordinates;
  const bool is_whole = stretch.start == 0 && stretch.end == 1;
  if (from == stretch.extent && stretch.scale.value_or(1) == 1 && is_whole) return x;
  if (options.interpolation == Interpolation::Cubic || options.antialias ||
      options.precision == Precision::Float32Product || mode == Coordinates::Crop ||
      mode == Coordinates::HalfPixelSymmetric) {
    refuse(from, stretch.extent, "this filter or these coordinates");
  }
  if (mode == Coordinates::PytorchHalfPixel && stretch.extent == 1)
    return expand_dims(slice_along(x, static_cast<int64_t>(along), 0),
                       {static_cast<int64_t>(along)});
  const Line line = line_for(from, stretch, mode);
  const auto inside = [&](const Index& position) {
    return plait::min(plait::max(position, 0), from - 1);
  };
  Dims dims = x->dims;
  dims[along] = stretch.extent;
  const Tensor result = define(tag, dims, [&](Indices at) {
    const Index i = at[along];
    if (options.interpolation == Interpolation::Nearest) {
      const bool is_exact = line.divisor.is_constant() && line.slope.is_constant() &&
                            (options.precision == Precision::Exact ||
                             line.divisor.constant() % line.slope.constant() == 0);
      at[along] = is_exact ? inside(nearest(i, line, options.rounding))
                           : nearest_in_floats(i, from, stretch, options);
      return read(x, at);
    }
    const Index position = plait::max((i * line.slope) + line.offset, 0);
    const Index before = floor_div(position, line.divisor);
    const DType type = arithmetic_type(x->dtype);
    const Expr fraction = cast(type, index_value(position - (before * line.divisor))) /
                          cast(type, index_value(line.divisor));
    at[along] = inside(before);
    const Expr low = widen(read(x, at));
    at[along] = inside(before + 1);
    return (low * (literal(type, 1) - fraction)) + (widen(read(x, at)) * fraction);
  });
  Conditions needed{plait::max(from - 1, -stretch.extent)};
  // With one element in the result, that mode reads the first.
  if (mode == Coordinates::PytorchHalfPixel)
    needed.push_back(plait::max(stretch.extent - 2, 1 - from));
  return requiring(tag.op, result, needed);
}

}  // namespace plait::ops
