// Gaussian elimination with partial pivoting. Each step drops a row and a column.
#include "plait/ops/indexing.h"
#include "plait/ops/linear_algebra.h"
#include "plait/ops/patterns.h"
#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {

Tensor determinant(const Tensor& x) {
  check_domain("determinant", x->dtype, Domain::Floats);
  if (rank_of(x) < 2 || fixed_shape(x).back() != fixed_shape(x)[rank_of(x) - 2]) {
    fail(ErrorKind::Value, "determinant: received shape {}, expected square matrices",
         to_string(fixed_shape(x)));
  }
  const Slice first{.stop = 1}, others{.start = 1};
  const Shape batch = entries(fixed_shape(x), 0, 2);
  Tensor matrix = widen(x);
  Tensor product = broadcast_to(like(matrix, 1), joined(batch, Shape{1, 1}));
  for (int64_t size = fixed_shape(x).back(); size > 0; --size) {
    const Tensor chosen = argmax(abs(slice_along(matrix, -1, first)), -2, true);
    const Tensor row = take_along_axis(matrix, chosen, -2);
    const Tensor pivot = slice_along(row, -1, first);
    product = product * where(equal(chosen, 0), pivot, negative(pivot));

    const Tensor numbers = expand_dims(arange(int64_t{1}, size, int64_t{1}, DType::Int64), {1});
    const Tensor rest = where(equal(chosen, numbers), slice_along(matrix, -2, first),
                              slice_along(matrix, -2, others));
    // Under a pivot of 0 there are only zeros, and nothing to eliminate.
    const Tensor factors =
        slice_along(rest, -1, first) / where(equal(pivot, 0), like(pivot, 1), pivot);
    matrix = slice_along(rest, -1, others) - (factors * slice_along(row, -1, others));
  }
  return as_type(reshape(product, batch), x->dtype);
}

}  // namespace plait::ops
