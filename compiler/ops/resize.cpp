// Each axis gets a table of the positions that it reads. Most tables are a floor division of the
// index, such as floor(i / 2) for doubling, and those stay in the index algebra.
#include "plait/ops/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support.h"

namespace plait::ops {
namespace {

/// Keeps the tables within memory, and the products of two extents exact in a double.
constexpr int64_t kMaxResizedExtent = int64_t{1} << 26;

/// The line (slope * i + offset) / divisor.
struct Line {
  int64_t slope = 0;
  int64_t offset = 0;
  int64_t divisor = 1;

  Line rounded(Rounding rounding) const {
    switch (rounding) {
      case Rounding::PreferFloor: return {2 * slope, (2 * offset) + divisor - 1, 2 * divisor};
      case Rounding::PreferCeil: return {2 * slope, (2 * offset) + divisor, 2 * divisor};
      case Rounding::Ceil: return {slope, offset + divisor - 1, divisor};
      case Rounding::Floor: break;
    }
    return *this;
  }

  /// For an Index or a number.
  template <class T>
  T floor_at(const T& i) const {
    const int64_t common = std::gcd(slope, divisor);
    return floor_div((i * (slope / common)) + floor_div(offset, common), divisor / common);
  }
};

double round_as(Rounding rounding, double coordinate) {
  switch (rounding) {
    case Rounding::PreferFloor: return std::ceil(coordinate - 0.5);
    case Rounding::PreferCeil: return std::floor(coordinate + 0.5);
    case Rounding::Ceil: return std::ceil(coordinate);
    case Rounding::Floor: break;
  }
  return std::floor(coordinate);
}

struct ResizedAxis {
  int64_t from = 0;
  int64_t to = 0;
  std::optional<double> scale;  // If it was given; otherwise it is exactly to / from.
  Coordinates coordinates = Coordinates::HalfPixel;

  bool is_unchanged() const { return from == to && scale.value_or(1) == 1; }

  /// The coordinates for a scale of exactly to / from.
  Line line() const {
    if (coordinates == Coordinates::Asymmetric) return {from, 0, to};
    if (coordinates == Coordinates::AlignCorners) {
      return to == 1 ? Line{} : Line{from - 1, 0, to - 1};
    }
    if (coordinates == Coordinates::PytorchHalfPixel && to == 1) return {};
    return {2 * from, from - to, 2 * to};
  }

  /// Where element `i` of the result lies in the input, kept between its ends.
  double coordinate(int64_t i) const {
    const Line exact = line();
    const auto real = [](int64_t value) { return static_cast<double>(value); };
    double result = real((exact.slope * i) + exact.offset) / real(exact.divisor);
    if (scale && coordinates != Coordinates::AlignCorners && exact.slope != 0) {
      const double half = coordinates == Coordinates::Asymmetric ? 0 : 0.5;
      result = ((real(i) + half) / *scale) - half;
      if (coordinates == Coordinates::HalfPixelSymmetric) {
        // Measured from the centre, with one division, so that a whole position stays whole.
        result = ((real((2 * i) + 1 - to) / *scale) + real(from - 1)) / 2;
      }
    }
    return std::clamp(result, 0.0, real(from - 1));
  }

  /// The input position that `rounding` gives for element `i`.
  Index position(const Index& i, Rounding rounding) const {
    const Line guess = line().rounded(rounding);
    const Array table = Array::allocate(DType::Int32, {to});
    bool follows_line = true;
    for (int64_t entry = 0; entry < to; ++entry) {
      const auto value = static_cast<int64_t>(round_as(rounding, coordinate(entry)));
      table.set(entry, Scalar::from_int(table.dtype, value));
      follows_line &= value == std::clamp<int64_t>(guess.floor_at(entry), 0, from - 1);
    }
    if (follows_line) return min(max(guess.floor_at(i), 0), from - 1);
    return to_index(read(constant("resize.positions", table), {i}), from);
  }

  /// How far each element lies beyond the position below it, or beyond `last` if that is less.
  Tensor fractions(DType dtype, int64_t last) const {
    const Array table = Array::allocate(dtype, {to});
    for (int64_t entry = 0; entry < to; ++entry) {
      const double at = coordinate(entry);
      table.set(entry, Scalar::from_float(
                           dtype, at - std::min(std::floor(at), static_cast<double>(last))));
    }
    return constant("resize.fractions", table);
  }
};

/// Whether `x` only rearranges the bytes of an image, and casts them.
bool is_made_of_bytes(Tensor x) {
  while (x->kind == TensorKind::Compute && byte_size(x->dtype) > 1) {
    const Expr& source = x->body->kind == ExprKind::Cast ? x->body->operands[0] : x->body;
    if (source->kind != ExprKind::Read) return false;
    x = Tensor(source->tensor);
  }
  return byte_size(x->dtype) == 1;
}

/// With `is_finite`, a weight of zero hides an element. The two that are read can then be
/// neighbours even at the far edge, so that one load fetches both.
Tensor interpolate(const Tag& tag, const Tensor& x, size_t along, const ResizedAxis& axis,
                   bool is_finite) {
  const int64_t last = axis.from - (is_finite && axis.from > 1 ? 2 : 1);
  Shape shape = x->shape;
  shape[along] = axis.to;
  const DType type = arithmetic_type(x->dtype);
  return define(tag, shape, type, [&](Indices at) {
    const Expr fraction = read(axis.fractions(type, last), {at[along]});
    at[along] = min(axis.position(at[along], Rounding::Floor), last);
    const Expr low = widen(read(x, at));
    at[along] = min(at[along] + 1, axis.from - 1);
    return (low * (literal(type, 1) - fraction)) + (widen(read(x, at)) * fraction);
  });
}

Tensor resize_axes(const Tensor& x, const std::vector<ResizedAxis>& axes,
                   const ResizeOptions& options) {
  Shape shape;
  std::vector<size_t> changed;
  for (const ResizedAxis& axis : axes) {
    if (!axis.is_unchanged()) changed.push_back(shape.size());
    shape.push_back(axis.to);
  }
  check_shape("resize", shape);
  for (const size_t d : changed) {
    if (axes[d].from == 0 && axes[d].to > 0) {
      fail(ErrorKind::Value, "resize: received shape {}, expected elements to fill shape {} from",
           to_string(x->shape), to_string(shape));
    }
    if (std::max(axes[d].from, axes[d].to) > kMaxResizedExtent) {
      fail(ErrorKind::Unsupported, "resize: received extents {} and {}, expected at most {}",
           axes[d].from, axes[d].to, kMaxResizedExtent);
    }
  }

  const Tag tag{"resize",
                {{"interpolation", {static_cast<int64_t>(options.interpolation)}},
                 {"coordinates", {static_cast<int64_t>(options.coordinates)}},
                 {"rounding", {static_cast<int64_t>(options.rounding)}}}};
  if (options.interpolation == Interpolation::Nearest) {
    return view(tag, x, shape, [&](Indices at) {
      for (const size_t d : changed) at[d] = axes[d].position(at[d], options.rounding);
      return at;
    });
  }
  check_domain("resize (linear)", x->dtype, Domain::Floats);
  // Innermost first: that step cannot read whole vectors, so it should see the fewest rows.
  std::ranges::reverse(changed);
  Tensor result = x;
  const bool is_finite = is_made_of_bytes(x);
  for (const size_t d : changed) result = interpolate(tag, result, d, axes[d], is_finite);
  return cast(result, x->dtype);
}

}  // namespace

Tensor resize(const Tensor& x, const Shape& shape, const ResizeOptions& options) {
  check_one_per_axis("resize", "a shape", shape.size(), x);
  std::vector<ResizedAxis> axes;
  axes.reserve(shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    axes.push_back({x->shape[d], shape[d], std::nullopt, options.coordinates});
  }
  return resize_axes(x, axes, options);
}

Tensor resize_by(const Tensor& x, const std::vector<double>& scales, const ResizeOptions& options) {
  check_one_per_axis("resize", "scales", scales.size(), x);
  std::vector<ResizedAxis> axes;
  for (size_t d = 0; d < scales.size(); ++d) {
    if (!std::isfinite(scales[d]) || scales[d] <= 0) {
      fail(ErrorKind::Value, "resize: received scale {}, expected a positive number", scales[d]);
    }
    const double extent = static_cast<double>(x->shape[d]) * scales[d];
    axes.push_back({x->shape[d], Scalar::from_float(DType::Int64, extent).as_int(), scales[d],
                    options.coordinates});
  }
  return resize_axes(x, axes, options);
}

}  // namespace plait::ops
