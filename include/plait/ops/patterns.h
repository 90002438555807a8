// Tensors whose values follow from the positions of their elements. None needs a table.
#pragma once

#include "plait/ops/indexing.h"

namespace plait::ops {

/// start, start + step, and so on, short of `stop`. The arithmetic has 64 bits.
Tensor arange(int64_t start, int64_t stop, int64_t step, DType dtype);
Tensor arange(double start, double stop, double step, DType dtype);

/// The same, between ends that may have sizes.
Tensor arange(const Index& start, const Index& stop, int64_t step, DType dtype);

/// Ones on the diagonal that is `k` above the main one.
Tensor eye(const Index& rows, const Index& columns, int64_t k, DType dtype);

/// Each matrix of `x`, with zeros above, or below, that diagonal. A vector is every row of one.
Tensor tril(const Tensor& x, const Offset& k);
Tensor triu(const Tensor& x, const Offset& k);

/// Bools with a new `axis` of extent `depth`, which are true at the position in `indices`.
Tensor one_hot(const Tensor& indices, const Index& depth, int64_t axis);

}  // namespace plait::ops
