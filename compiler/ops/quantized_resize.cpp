// Bilinear resizing with TFLite's roundings: fixed point for signed types, and floats for uint8.
#include <algorithm>
#include <cmath>

#include "plait/ops/indexing.h"
#include "quantized_rescale.h"

namespace plait::ops::quantized {
namespace {

constexpr int64_t kOne = 1024;
/// So that a coordinate with ten fractional bits fits in TFLite's int32.
constexpr int64_t kMaxExtent = int64_t{1} << 20;

struct Axis {
  /// The distance between two elements of the result is the first over the second.
  std::pair<int64_t, int64_t> spacing() const {
    return coordinates == Coordinates::AlignCorners && to > 1 ? std::pair{from - 1, to - 1}
                                                              : std::pair{from, to};
  }

  /// In 1024ths.
  int64_t fixed_coordinate(int64_t i) const {
    const auto [span, steps] = spacing();
    const int64_t step = ((kOne * span) + (steps / 2)) / steps;
    const int64_t offset = coordinates == Coordinates::HalfPixel ? (step / 2) - (kOne / 2) : 0;
    return std::clamp<int64_t>((i * step) + offset, 0, kOne * (from - 1));
  }

  float single_coordinate(int64_t i) const {
    const auto [span, steps] = spacing();
    const float half = coordinates == Coordinates::HalfPixel ? 0.5F : 0;
    return ((static_cast<float>(i) + half) *
            (static_cast<float>(span) / static_cast<float>(steps))) -
           half;
  }

  double inside(double position) const {
    return std::clamp(position, 0.0, static_cast<double>(from - 1));
  }

  template <class Position>
  Tensor elements(const Tensor& x, const Position& position) const {
    const auto entry = [&](int64_t i) { return inside(static_cast<double>(position(i))); };
    return take(x, ops::table("resize.positions", DType::Int64, {to}, entry), along);
  }

  template <class Weight>
  Tensor weights(DType dtype, const Weight& weight) const {
    Shape shape(4 - along, 1);
    shape[0] = to;
    return ops::table("resize.weights", dtype, shape,
                      [&](int64_t i) { return static_cast<double>(weight(i)); });
  }

  int64_t along, from, to;
  Coordinates coordinates;
};

/// The sum is exact, so the axes can go one by one.
Tensor between_neighbours(const Tensor& x, const Axis& axis, DType type) {
  const auto term = [&](int64_t side) {
    const auto position = [&](int64_t i) { return (axis.fixed_coordinate(i) / kOne) + side; };
    const auto weight = [&](int64_t i) {
      const int64_t fraction = axis.fixed_coordinate(i) % kOne;
      return side == 0 ? kOne - fraction : fraction;
    };
    return as_type(axis.elements(x, position), type) * axis.weights(type, weight);
  };
  return term(0) + term(1);
}

Tensor in_fixed_point(const Tensor& x, const Axis& rows, const Axis& columns) {
  const DType type = x->dtype == DType::Int16 ? DType::Int64 : DType::Int32;
  const Tensor sums = between_neighbours(between_neighbours(x, columns, DType::Int32), rows, type);
  // Halves go away from zero.
  const Tensor nudged = sums + right_shift(sums, (8 * byte_size(type)) - 1);
  return cast(right_shift(ops::add(nudged, 1 << 19), 20), x->dtype);
}

/// LiteRT sums four terms in float32, in this order.
Tensor in_floats(const Tensor& x, const Axis& rows, const Axis& columns) {
  const auto neighbour = [](const Tensor& image, const Axis& axis, bool is_upper) {
    return axis.elements(image, [&](int64_t i) {
      return is_upper ? std::ceil(axis.single_coordinate(i))
                      : std::floor(axis.single_coordinate(i));
    });
  };
  const auto weight = [](const Axis& axis, bool is_upper) {
    return axis.weights(DType::Float32, [&](int64_t i) {
      const float at = axis.single_coordinate(i);
      const float fraction = at - static_cast<float>(axis.inside(std::floor(at)));
      return is_upper ? fraction : 1 - fraction;
    });
  };
  Tensor total;
  for (const bool is_right : {false, true}) {
    for (const bool is_below : {false, true}) {
      const Tensor corner = neighbour(neighbour(x, rows, is_below), columns, is_right);
      const Tensor term =
          cast(corner, DType::Float32) * weight(rows, is_below) * weight(columns, is_right);
      total = total ? total + term : term;
    }
  }
  return cast(ops::add(total, 0.5), x->dtype);
}

}  // namespace

Tensor resize(const Tensor& x, int64_t rows, int64_t columns, Coordinates coordinates) {
  check_rank("resize", "an input", x, 4);
  if (x->dtype != DType::Int16) check_bytes("resize", x->dtype);
  for (const int64_t extent : {fixed(x->dims[1]), fixed(x->dims[2]), rows, columns}) {
    if (extent >= 1 && extent <= kMaxExtent) continue;
    fail(ErrorKind::Value, "resize: received an extent of {}, expected 1 to {}", extent,
         kMaxExtent);
  }
  const Axis down{1, fixed(x->dims[1]), rows, coordinates},
      across{2, fixed(x->dims[2]), columns, coordinates};
  return x->dtype == DType::UInt8 ? in_floats(x, down, across) : in_fixed_point(x, down, across);
}

}  // namespace plait::ops::quantized
