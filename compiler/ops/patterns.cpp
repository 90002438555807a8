#include "plait/ops/patterns.h"

#include <algorithm>
#include <cmath>

#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

Tensor progression(Scalar count, Scalar start, Scalar step, DType dtype) {
  if (step.as_float() == 0)
    fail(ErrorKind::Value, "arange: received a step of 0, expected another");
  check_domain("arange", dtype, Domain::Numbers);
  return define({"arange"}, {std::max<int64_t>(cast(DType::Int64, count).as_int(), 0)},
                [&](const Indices& at) {
                  const Expr position = cast(start.dtype(), index_value(at[0]));
                  return cast(dtype, (position * literal(step)) + literal(start));
                });
}

/// A number bounds the loops, where a tensor is compared with each position.
Expr diagonal(const char* op, const Offset& k, const Dims& shape) {
  if (const auto* number = std::get_if<int64_t>(&k)) {
    const Shape room = shape.room();
    return index_value(std::clamp(*number, -room[room.size() - 2] - 1, room.back() + 1));
  }
  const auto& tensor = std::get<Tensor>(k);
  check_domain(op, tensor->dtype, Domain::Integers);
  if (tensor->dims.count() != 1) check_has_shape(op, "k", tensor, {});
  return cast(DType::Int64, broadcast_read(tensor, Indices(rank_of(tensor))));
}

Tensor triangle(const char* op, const Tensor& x, const Offset& k, const Elementwise& compare) {
  check_least_rank(op, "a tensor", x, 1);
  const Dims shape = rank_of(x) == 1 ? Dims(joined(x->dims, x->dims)) : x->dims;
  const Expr edge = diagonal(op, k, shape);
  return define({op}, shape, x->dtype, [&](const Indices& at) {
    const Expr is_kept = compare(index_value(at.back() - at[at.size() - 2]), edge);
    return select(is_kept, broadcast_read(x, at), literal(x->dtype, 0));
  });
}

}  // namespace

Tensor arange(int64_t start, int64_t stop, int64_t step, DType dtype) {
  const auto integer = [](int64_t value) { return Scalar::from_int(DType::Int64, value); };
  // The distance may not fit a signed integer.
  const auto [low, high] = std::minmax(start, stop);
  const uint64_t distance = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const uint64_t stride = step < 0 ? -static_cast<uint64_t>(step) : step;
  const bool approaches = step > 0 ? start < stop : step < 0 && start > stop;
  const uint64_t count =
      approaches ? std::min<uint64_t>((distance - 1) / stride, INT64_MAX - 1) + 1 : 0;
  return progression(integer(static_cast<int64_t>(count)), integer(start), integer(step), dtype);
}

Tensor arange(double start, double stop, double step, DType dtype) {
  if (!std::isfinite(start) || !std::isfinite(stop) || !std::isfinite(step)) {
    fail(ErrorKind::Value, "arange: received {}, {} and {}, expected finite numbers", start, stop,
         step);
  }
  const auto real = [](double value) { return Scalar::from_float(DType::Float64, value); };
  return progression(real(std::ceil((stop - start) / step)), real(start), real(step), dtype);
}

Tensor arange(const Index& start, const Index& stop, int64_t step, DType dtype) {
  if (step == 0 || Dims{start, stop}.is_fixed())
    return arange(start.constant(), stop.constant(), step, dtype);
  check_domain("arange", dtype, Domain::Numbers);
  const Index count = ceil_div(max(step > 0 ? stop - start : start - stop, 0), std::abs(step));
  return define({"arange"}, {count}, [&](const Indices& at) {
    return cast(dtype, index_value((at[0] * step) + start));
  });
}

Tensor eye(const Index& rows, const Index& columns, int64_t k, DType dtype) {
  const Dims shape{rows, columns};
  return define({"eye"}, shape, [&](const Indices& at) {
    return cast(dtype, equal(index_value(at[1] - at[0]), diagonal("eye", k, shape)));
  });
}

Tensor tril(const Tensor& x, const Offset& k) { return triangle("tril", x, k, less_equal); }

Tensor triu(const Tensor& x, const Offset& k) { return triangle("triu", x, k, greater_equal); }

Tensor one_hot(const Tensor& indices, const Index& depth, int64_t axis) {
  check_domain("one_hot", indices->dtype, Domain::Integers);
  const size_t along = normalize_axis("one_hot", axis, rank_of(indices) + 1);
  const Tensor hot = expand_dims(indices, {axis});
  Dims shape = hot->dims;
  shape[along] = depth;
  return define({"one_hot"}, shape, DType::Bool, [&](const Indices& at) {
    return equal(cast(DType::Int64, broadcast_read(hot, at)), index_value(at[along]));
  });
}

}  // namespace plait::ops
