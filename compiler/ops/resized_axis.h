// Where the elements of a resized axis lie in the input.
#pragma once

#include "plait/ops/resize.h"

namespace plait::ops {

class ResizedAxis {
 public:
  ResizedAxis(int64_t from, const Stretch& stretch, const ResizeOptions& options)
      : from_(from), stretch_(stretch), options_(options) {}

  int64_t from() const { return from_; }
  int64_t to() const { return stretch_.extent.constant(); }
  double scale() const;
  bool is_unchanged() const;

  /// Of element `i` of the result. It may be beyond the input's ends.
  double coordinate(int64_t i) const;
  /// The same, kept between them.
  double clamped(int64_t i) const;
  /// Whether a crop puts it outside, by more than rounding.
  bool is_outside(int64_t i) const;

  /// The input's element that is nearest, and the one at or before the coordinate. Most tables of
  /// these are a floor division, such as floor(i / 2) for doubling, and stay in the index algebra.
  Index nearest(const Index& i) const;
  Index before(const Index& i) const;

 private:
  struct Line;
  Line line() const;
  float single_coordinate(int64_t i) const;
  Index position(const Index& i, Rounding rounding, Precision precision) const;

  int64_t from_;
  Stretch stretch_;
  ResizeOptions options_;
};

/// `x`, resampled along an axis whose old or new length has sizes. There can be no table, so it
/// takes only the nearest neighbour or two taps.
Tensor resample_free_axis(const Tag& tag, const Tensor& x, size_t along, const Stretch& stretch,
                          const ResizeOptions& options);

/// Keys' cubic, which has `slope` at a distance of 1: for distances up to 1, and from 1 to 2.
/// `number` turns a double into a T.
template <class T, class Number>
T cubic_near(const T& distance, double slope, const Number& number) {
  return (((number(slope + 2) * distance) - number(slope + 3)) * distance * distance) + number(1.0);
}
template <class T, class Number>
T cubic_far(const T& distance, double slope, const Number& number) {
  const T beyond = distance - number(2.0);
  return number(slope) * (distance - number(1.0)) * beyond * beyond;
}

}  // namespace plait::ops
