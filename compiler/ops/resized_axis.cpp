#include "resized_axis.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support.h"

namespace plait::ops {
namespace {

double real(int64_t value) { return static_cast<double>(value); }

double round_as(Rounding rounding, double coordinate) {
  switch (rounding) {
    case Rounding::PreferFloor: return std::ceil(coordinate - 0.5);
    case Rounding::PreferCeil: return std::floor(coordinate + 0.5);
    case Rounding::Ceil: return std::ceil(coordinate);
    case Rounding::Floor: break;
  }
  return std::floor(coordinate);
}

/// In the arithmetic of Real.
template <class Real>
Real in_region(int64_t i, int64_t from, const Stretch& stretch) {
  const auto start = static_cast<Real>(stretch.start), end = static_cast<Real>(stretch.end);
  const auto last = static_cast<Real>(from - 1);
  if (stretch.extent == 1) return (start + end) * last / 2;
  return (start * last) + (static_cast<Real>(i) * (end - start) * last /
                           static_cast<Real>(stretch.extent.constant() - 1));
}

}  // namespace

/// The line (slope * i + offset) / divisor.
struct ResizedAxis::Line {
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

/// The coordinates for a scale of exactly to / from, and no crop.
ResizedAxis::Line ResizedAxis::line() const {
  switch (options_.coordinates) {
    case Coordinates::Asymmetric: return {from_, 0, to()};
    case Coordinates::FromEdge: return {2 * from_, from_, 2 * to()};
    case Coordinates::AlignCorners:
    case Coordinates::Crop: return to() == 1 ? Line{} : Line{from_ - 1, 0, to() - 1};
    case Coordinates::PytorchHalfPixel:
      if (to() == 1) return {};
      break;
    default: break;
  }
  return {2 * from_, from_ - to(), 2 * to()};
}

double ResizedAxis::scale() const { return stretch_.scale.value_or(real(to()) / real(from_)); }

bool ResizedAxis::is_unchanged() const {
  if (stretch_.scale && options_.precision == Precision::Float32Product) return false;
  return from_ == to() && stretch_.scale.value_or(1) == 1 && stretch_.start == 0 &&
         stretch_.end == 1;
}

double ResizedAxis::coordinate(int64_t i) const {
  const Coordinates mode = options_.coordinates;
  if (mode == Coordinates::Crop) return in_region<double>(i, from_, stretch_);
  const Line exact = line();
  if (!stretch_.scale || mode == Coordinates::AlignCorners || exact.slope == 0) {
    return real((exact.slope * i) + exact.offset) / real(exact.divisor);
  }
  switch (mode) {
    case Coordinates::Asymmetric: return real(i) / scale();
    case Coordinates::FromEdge: return (real(i) + 0.5) / scale();
    // Measured from the centre, with one division, so that a whole position stays whole.
    case Coordinates::HalfPixelSymmetric:
      return ((real((2 * i) + 1 - to()) / scale()) + real(from_ - 1)) / 2;
    default: return ((real(i) + 0.5) / scale()) - 0.5;
  }
}

float ResizedAxis::single_coordinate(int64_t i) const {
  const Coordinates mode = options_.coordinates;
  if (mode != Coordinates::Crop && line().slope == 0) return 0;
  if (mode == Coordinates::Crop || mode == Coordinates::AlignCorners) {
    return in_region<float>(i, from_, stretch_);
  }
  const auto factor = static_cast<float>(scale());
  const float centre = static_cast<float>(i) + (mode == Coordinates::Asymmetric ? 0 : 0.5F);
  if (mode == Coordinates::HalfPixelSymmetric) {
    const auto extent = static_cast<float>(from_);
    const float offset = extent / 2 * (1 - (static_cast<float>(to()) / (factor * extent)));
    return static_cast<float>(offset + (static_cast<double>(centre) / factor) - 0.5);
  }
  const float scaled = options_.precision == Precision::Float32Product
                           ? centre * static_cast<float>(1 / scale())
                           : centre / factor;
  return mode == Coordinates::Asymmetric || mode == Coordinates::FromEdge ? scaled : scaled - 0.5F;
}

double ResizedAxis::clamped(int64_t i) const {
  return std::clamp(coordinate(i), 0.0, real(from_ - 1));
}

bool ResizedAxis::is_outside(int64_t i) const {
  const auto is_beyond = [&](double at) { return at < 0 || at > real(from_ - 1); };
  return is_beyond(coordinate(i)) && is_beyond(single_coordinate(i));
}

Index ResizedAxis::nearest(const Index& i) const {
  return position(i, options_.rounding, options_.precision);
}

Index ResizedAxis::before(const Index& i) const {
  return position(i, Rounding::Floor, Precision::Exact);
}

Index ResizedAxis::position(const Index& i, Rounding rounding, Precision precision) const {
  const Line guess = line().rounded(rounding);
  bool follows_line = true;
  const Tensor positions = table("resize.positions", DType::Int32, {to()}, [&](int64_t entry) {
    double at = precision == Precision::Exact ? coordinate(entry) : single_coordinate(entry);
    const double tie = std::floor(at) + 0.5;
    if (precision == Precision::Float32Quotient && std::abs(at - tie) <= 1e-6) at = tie;
    at = std::clamp(round_as(rounding, at), 0.0, real(from_ - 1));
    follows_line &= at == real(std::clamp<int64_t>(guess.floor_at(entry), 0, from_ - 1));
    return at;
  });
  if (follows_line) return min(max(guess.floor_at(i), 0), from_ - 1);
  return to_index(read(positions, {i}), from_);
}

}  // namespace plait::ops
