// Reads and writes at positions that may be known only at run time, where they are checked.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

/// NumPy's take, and ONNX's Gather. Negative indices count from the end. Constant indices that are
/// evenly spaced give a view.
Tensor take(const Tensor& x, const Tensor& indices, int64_t axis);

/// NumPy's: for axis 0, x[indices[i, j], j]. The other axes broadcast.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis);

/// `x`, whose first two axes are the time and the batch in either order, with the first lengths[n]
/// steps of each sequence reversed.
Tensor reverse_sequences(const Tensor& x, const Tensor& lengths, int64_t time_axis);

/// A number, which counts from the end if negative, or an integer tensor of one element.
using Offset = std::variant<int64_t, Tensor>;

/// `x`, with x[begin + strides * i] replaced by update[i]. The whole update must fit.
Tensor strided_set(const Tensor& x, const Tensor& update, const std::vector<Offset>& begin,
                   const std::vector<int64_t>& strides);

/// ONNX's ScatterElements: for axis 0, `x` with x[indices[i, j], j] replaced by updates[i, j].
/// Negative indices count from the end. Of several updates to one element, the last wins.
Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis);

/// NumPy's x[indices[0], indices[1], ...]: a tensor of positions for each of the first axes. They
/// broadcast together, and are treated as by `take`.
Tensor gather(const Tensor& x, const std::vector<Tensor>& indices);

/// `x`, with `updates` in place of what `gather` would read. With `combine`, which is Add, Mul, Min
/// or Max, each is combined with what is there, as by NumPy's add.at. Otherwise the last one wins.
Tensor scatter_at(const Tensor& x, const std::vector<Tensor>& indices, const Tensor& updates,
                  std::optional<Op> combine);
/// The same, with the mean of what is there and its updates. That of integers is rounded down.
Tensor scatter_mean(const Tensor& x, const std::vector<Tensor>& indices, const Tensor& updates);

}  // namespace plait::ops
