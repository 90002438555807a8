// Operators whose results have a length that their data decides, and tensors that hold lengths.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

/// A tensor of `shape` whose elements are `values`, in row-major order.
Tensor from_lengths(const Dims& values, const Shape& shape, DType dtype);
/// The inverse, for a small tensor of a fixed shape. It follows exact arithmetic on sizes and
/// constants, and gives nothing for an element that anything else decides.
std::vector<std::optional<Index>> known_values(const Tensor& x);
/// `x`, which a run may need only if its sizes meet `conditions`.
Tensor requiring(std::string_view op, const Tensor& x, const Conditions& conditions);

/// int64 of shape (rank, count): the position of each element that is not zero, in row-major order.
/// `name` is that of the count.
Tensor nonzero(const Tensor& x, const std::string& name = "nonzero");

struct Unique {
  Tensor values;
  /// int64: where each value first is, which one each element is, and how often each occurs.
  Tensor first, inverse, counts;
};
/// The different slices along `axis`, or else elements, in ascending order or as they first occur.
Unique unique(const Tensor& x, std::optional<int64_t> axis, bool is_sorted,
              const std::string& name = "unique");

struct Suppression {
  /// These have no axes. A box is dropped if it overlaps a better one by more than `overlap`, as a
  /// share of their union, or if its score is not above `least_score`, which may be null.
  Tensor overlap, least_score;
  /// The most boxes to keep for each image and class: an int64, and a bound on that.
  Tensor limit;
  int64_t most = INT64_MAX;
  /// Whether a box is its centre and its sides, and not two opposite corners.
  bool is_centred = false;
};
/// int64 of shape (count, 3): the image, the class and the box of each that is kept, best first.
/// `boxes` is (images, boxes, 4), and `scores` (images, classes, boxes). Each box that is kept
/// takes a pass over all the others.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const Suppression& options,
                           const std::string& name = "kept");

/// Each of `then` where the size `taken` is 1, and each of `otherwise` where it is 0. Two may
/// differ in their lengths. A run computes only the side that it needs.
std::vector<Tensor> choose(const Index& taken, const std::vector<Tensor>& then,
                           const std::vector<Tensor>& otherwise, const std::string& name);

}  // namespace plait::ops
