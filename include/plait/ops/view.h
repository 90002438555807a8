// Views: operators that move no value by themselves. Each is one read through an index map, or,
// for concatenate and pad, a choice between reads by conditions on the index.
//
//   transpose(x, {1, 0})     (i, j) -> x[j, i]
//   concatenate({a, b}, 0)   (i)    -> if i < 3 then a[i] else b[i - 3]
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "plait/ir/graph.h"
#include "plait/ops/reduction.h"

namespace plait::ops {

/// `x`, but never the caller's own memory if it is an output. An operator that has nothing to do
/// returns this, unless it only reshapes, slices, transposes or flips.
Tensor fresh(const Tensor& x);

/// One extent may be -1, and is then inferred.
Tensor reshape(const Tensor& x, Dims shape);
/// With no axes, reverses them.
Tensor transpose(const Tensor& x, const Axes& axes = {});
Tensor swap_axes(const Tensor& x, int64_t first, int64_t second);
Tensor move_axis(const Tensor& x, int64_t source, int64_t destination);
/// `repeats` has an entry for each axis.
Tensor tile(const Tensor& x, const Dims& repeats);
Tensor broadcast_to(const Tensor& x, const Dims& shape);
Tensor flip(const Tensor& x, const Axes& axes = {});
/// With no axes, drops every axis of extent 1.
Tensor squeeze(const Tensor& x, const Axes& axes = {});
/// The axes are positions in the result.
Tensor expand_dims(const Tensor& x, const std::vector<int64_t>& axes);

/// Python's `start:stop:step`. An end that has sizes must keep one sign.
struct Slice {
  std::optional<Index> start;
  std::optional<Index> stop;
  int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
using Subscript = std::variant<Index, Slice, NewAxis, Ellipsis>;

/// NumPy's basic indexing.
Tensor slice(const Tensor& x, const std::vector<Subscript>& subscripts);

/// The same with one subscript, for `axis`.
Tensor slice_along(const Tensor& x, int64_t axis, const Subscript& subscript);

/// Into equal sections, or before each of `cuts`.
std::vector<Tensor> split(const Tensor& x, int64_t sections, int64_t axis);
std::vector<Tensor> split_at(const Tensor& x, const Dims& cuts, int64_t axis);

Tensor concatenate(const std::vector<Tensor>& parts, int64_t axis);
/// Along a new axis.
Tensor stack(const std::vector<Tensor>& parts, int64_t axis);

struct Padding {
  int64_t before = 0;
  int64_t after = 0;
};

/// `widths` has an entry for each axis, and `value` has one element.
Tensor pad(const Tensor& x, const std::vector<Padding>& widths, const Tensor& value);

/// The same, for widths that may have sizes.
Tensor pad(const Tensor& x, const Dims& before, const Dims& after, const Tensor& value);

/// NumPy's modes that fill the border from the tensor itself.
enum class Border : uint8_t { Edge, Reflect, Wrap, Symmetric };
Tensor pad(const Tensor& x, const std::vector<Padding>& widths, Border border);

}  // namespace plait::ops
