#include <algorithm>

#include "plait/ops/nn.h"
#include "support.h"

namespace plait::ops {
namespace {

Dims batch_shape(const Tensor& x) {
  return {x->dims.begin(), x->dims.end() - std::min<ptrdiff_t>(2, std::ssize(x->dims))};
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  check_same_dtype("matmul", a->dtype, b->dtype);
  return cast(widening_matmul(a, b), a->dtype);
}

Tensor widening_matmul(const Tensor& a, const Tensor& b) {
  check_same_dtype("matmul", arithmetic_type(a->dtype), arithmetic_type(b->dtype));
  check_domain("matmul", a->dtype, Domain::Numbers);
  const auto refuse = [&](std::string_view expected) {
    fail(ErrorKind::Value, "matmul: received shapes {} and {}, expected {}", to_string(a->dims),
         to_string(b->dims), expected);
  };
  if (rank_of(a) == 0 || rank_of(b) == 0) refuse("each to have an axis");
  const bool has_rows = rank_of(a) > 1;
  const bool has_columns = rank_of(b) > 1;
  const Index& depth = b->dims[has_columns ? rank_of(b) - 2 : 0];
  const Var k("k", simpler(a->dims.back(), depth));
  if (!may_equal(a->dims.back(), depth)) {
    refuse("the columns of the first to number the rows of the second");
  }

  Dims shape = broadcast_shapes("matmul (batch axes)", batch_shape(a), batch_shape(b));
  const size_t batch_rank = shape.size();
  if (has_rows) shape.push_back(a->dims[rank_of(a) - 2]);
  if (has_columns) shape.push_back(b->dims.back());

  const auto fitted = [&](const Tensor& x, size_t summed) {
    Dims dims = joined(entries(shape, 0, shape.size() - batch_rank),
                       entries(x->dims, batch_shape(x).size()));
    dims[dims.size() - summed] = k.length();
    for (size_t i = 1; i <= batch_shape(x).size(); ++i) {
      if (batch_shape(x).end()[-static_cast<ptrdiff_t>(i)] == 1) dims[batch_rank - i] = 1;
    }
    return conformed("matmul", x, entries(dims, dims.size() - rank_of(x)));
  };
  const Tensor first = fitted(a, 1), second = fitted(b, has_columns ? 2 : 1);
  return define({"matmul"}, shape, [&](const Indices& at) {
    const auto batch = std::span(at).first(batch_rank);
    Indices left = broadcast_indices(batch_shape(a), batch);
    if (has_rows) left.push_back(at[batch_rank]);
    left.emplace_back(k);
    Indices right = broadcast_indices(batch_shape(b), batch);
    right.emplace_back(k);
    if (has_columns) right.push_back(at.back());
    return reduce(Op::Add, {k}, widen(read(first, left)) * widen(read(second, right)));
  });
}

}  // namespace plait::ops
