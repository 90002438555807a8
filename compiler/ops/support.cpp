#include "support.h"

#include <algorithm>
#include <numeric>

namespace plait::ops {

void check_domain(std::string_view op, DType dtype, Domain domain) {
  const auto expect = [&](bool holds, std::string_view expected) {
    if (holds) return;
    fail(ErrorKind::Type, "{}: received {}, expected {}; cast it first", op, name_of(dtype),
         expected);
  };
  switch (domain) {
    case Domain::Any: break;
    case Domain::Numbers: expect(dtype != DType::Bool, "an integer or float dtype"); break;
    case Domain::Floats: expect(is_float(dtype), "a float dtype"); break;
    case Domain::Integers: expect(is_integer(dtype), "an integer dtype"); break;
    case Domain::IntegersAndBool: expect(!is_float(dtype), "an integer dtype or bool"); break;
  }
}

void check_same_dtype(std::string_view op, DType first, DType second) {
  if (first == second) return;
  fail(ErrorKind::Type, "{}: received {} and {}, expected operands of one dtype; cast one of them",
       op, name_of(first), name_of(second));
}

void check_at_least(std::string_view op, std::string_view what, int64_t value, int64_t least) {
  if (value >= least) return;
  fail(ErrorKind::Value, "{}: received {} {}, expected at least {}", op, what, value, least);
}

void check_one_per_axis(std::string_view op, std::string_view what, size_t count, const Tensor& x) {
  if (count == rank_of(x)) return;
  fail(ErrorKind::Value, "{}: received {} of length {}, expected {}, one for each axis of shape {}",
       op, what, count, rank_of(x), to_string(x->dims));
}

void check_rank(std::string_view op, std::string_view what, const Tensor& x, size_t rank) {
  if (rank_of(x) == rank) return;
  fail(ErrorKind::Value, "{}: received {} of shape {}, expected {} axes", op, what,
       to_string(x->dims), rank);
}

void check_least_rank(std::string_view op, std::string_view what, const Tensor& x, size_t rank) {
  if (rank_of(x) >= rank) return;
  fail(ErrorKind::Value, "{}: received {} of shape {}, expected {} or more axes", op, what,
       to_string(x->dims), rank);
}

void check_has_shape(std::string_view op, std::string_view what, const Tensor& x,
                     const Dims& shape) {
  if (x->dims == shape) return;
  if (may_equal(x->dims, shape)) {
    for (const Index& length : joined(x->dims, shape)) fixed(length);
  }
  fail(ErrorKind::Value, "{}: received {} of shape {}, expected {}", op, what, to_string(x->dims),
       to_string(shape));
}

int64_t part_size(std::string_view op, int64_t extent, std::string_view what, int64_t count,
                  std::string_view parts) {
  if (count < 1 || extent % count != 0) {
    fail(ErrorKind::Value, "{}: received {} {}, expected a divisor of the {} {}", op, count, parts,
         extent, what);
  }
  return extent / count;
}

void check_shape(std::string_view op, const Dims& dims) {
  if (dims.size() > kMaxRank) {
    fail(ErrorKind::Value, "{}: the result has {} axes, expected at most {}", op, dims.size(),
         kMaxRank);
  }
  Shape extents = dims.room();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis].has_sizes()) extents[axis] = 1;
  }
  try {
    element_count(extents);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", op, error.what());
  }
}

Index add_extents(std::string_view op, const Index& left, const Index& right) {
  if (left.has_sizes() || right.has_sizes()) return left + right;
  int64_t total = 0;
  if (__builtin_add_overflow(left.constant(), right.constant(), &total)) {
    fail(ErrorKind::Value, "{}: an extent of {} + {} is too large to address", op, left.constant(),
         right.constant());
  }
  return total;
}

size_t normalize_axis(std::string_view op, int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) {
    fail(ErrorKind::Value, "{}: received axis {}, expected one in [{}, {}) for rank {}", op, axis,
         -count, count, rank);
  }
  return axis < 0 ? axis + count : axis;
}

std::vector<size_t> normalize_axes(std::string_view op, const std::vector<int64_t>& axes,
                                   size_t rank) {
  std::vector<size_t> result;
  std::vector<bool> seen(rank);
  for (const int64_t given : axes) {
    const size_t axis = normalize_axis(op, given, rank);
    if (seen[axis]) {
      fail(ErrorKind::Value, "{}: received axes {}, expected no axis to repeat", op,
           to_string(axes));
    }
    seen[axis] = true;
    result.push_back(axis);
  }
  return result;
}

int64_t normalize_position(std::string_view op, int64_t position, const Tensor& x, size_t axis) {
  const int64_t extent = fixed(x->dims[axis]);
  if (position < -extent || position >= extent) {
    fail(ErrorKind::Index,
         "{}: received index {}, expected one in [{}, {}) for axis {} of shape {}", op, position,
         -extent, extent, axis, to_string(x->dims));
  }
  return position < 0 ? position + extent : position;
}

std::vector<bool> axis_mask(std::string_view op, const Axes& axes, size_t rank) {
  std::vector<bool> mask(rank, !axes);
  if (axes) {
    for (const size_t axis : normalize_axes(op, *axes, rank)) mask[axis] = true;
  }
  return mask;
}

std::vector<int64_t> axes_in(const std::vector<bool>& mask) {
  std::vector<int64_t> axes;
  for (size_t axis = 0; axis < mask.size(); ++axis) {
    if (mask[axis]) axes.push_back(static_cast<int64_t>(axis));
  }
  return axes;
}

Dims broadcast_shapes(std::string_view op, const Dims& left, const Dims& right) {
  const bool left_is_longer = left.size() >= right.size();
  Dims result = left_is_longer ? left : right;
  const Dims& shorter = left_is_longer ? right : left;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    Index& extent = result[result.size() - shorter.size() + axis];
    if (extent == 1) {
      extent = shorter[axis];
    } else if (shorter[axis] != 1 && may_equal(extent, shorter[axis])) {
      extent = Index(simpler(extent, shorter[axis]));
    } else if (shorter[axis] != 1) {
      fail(ErrorKind::Value, "{}: received shapes {} and {}, expected ones that broadcast together",
           op, to_string(left), to_string(right));
    }
  }
  return result;
}

Indices broadcast_indices(const Dims& shape, std::span<const Index> at) {
  at = at.last(shape.size());
  Indices result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result.push_back(shape[axis] == 1 ? Index(0) : at[axis]);
  }
  return result;
}

Expr broadcast_read(const Tensor& x, std::span<const Index> at) {
  if (x->kind == TensorKind::Constant && x->size() == 1) return literal(x->data.get(0));
  return read(x, broadcast_indices(x->dims, at));
}

Expr read_or(const Tensor& x, const Indices& at, const Expr& outside) {
  if (is_empty(x)) return outside;
  Conditions inside;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    inside.insert(inside.end(), {at[axis], below(at[axis], x->dims[axis])});
  }
  return if_then_else(inside, cast(outside->dtype, read(x, at)), outside);
}

DType arithmetic_type(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

Expr widen(const Expr& value) { return cast(arithmetic_type(value->dtype), value); }

Tensor as_type(const Tensor& x, DType dtype) {
  return !x || x->dtype == dtype ? x : cast(x, dtype);
}

Tensor widen(const Tensor& x) { return x ? as_type(x, arithmetic_type(x->dtype)) : x; }

Tensor scalar(Scalar value) {
  const Array array = Array::allocate(value.dtype(), {});
  array.set(0, value);
  return constant("constant", array);
}

Tensor scalar(const Index& value, DType dtype) {
  const auto element = [&](const Indices&) { return cast(dtype, index_value(value)); };
  return value.is_constant() ? scalar(element({})->value) : define({"size"}, {}, element);
}

Tensor table(const std::string& name, DType dtype, const Shape& shape,
             const std::function<double(int64_t)>& element) {
  const Array array = Array::allocate(dtype, shape);
  for (int64_t entry = 0, size = array.size(); entry < size; ++entry) {
    array.set(entry, Scalar::from_float(dtype, element(entry)));
  }
  return constant(name, array);
}

std::vector<int64_t> axis_range(size_t begin, size_t end) {
  std::vector<int64_t> axes(std::max(begin, end) - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Tensor define(const Tag& tag, const Dims& shape, const std::function<Expr(const Indices&)>& body) {
  check_shape(tag.op, shape);
  return compute(tag.op, shape, body, tag);
}

Tensor define(const Tag& tag, const Dims& shape, DType dtype,
              const std::function<Expr(const Indices&)>& body) {
  return define(tag, shape,
                [&](const Indices& at) { return is_empty(shape) ? literal(dtype, 0) : body(at); });
}

Tensor broadcast(const Tag& tag, const std::vector<Tensor>& operands,
                 const std::function<Expr(const std::vector<Expr>&)>& function) {
  Dims shape;
  for (const Tensor& operand : operands) shape = broadcast_shapes(tag.op, shape, operand->dims);
  return define(tag, shape, [&](const Indices& at) {
    std::vector<Expr> elements;
    elements.reserve(operands.size());
    for (const Tensor& operand : operands)
      elements.push_back(broadcast_read(broadcasting_to(tag.op, "an operand", operand, shape), at));
    return function(elements);
  });
}

Tensor view(const Tag& tag, const Tensor& x, const Dims& shape,
            const std::function<Indices(const Indices&)>& source) {
  return define(tag, shape, x->dtype, [&](const Indices& at) { return read(x, source(at)); });
}

Tensor reduction(const Tag& tag, Op reducer, const Dims& shape, const std::vector<bool>& mask,
                 bool keepdims, const std::function<Expr(const Indices&)>& element) {
  std::vector<Var> kept;
  std::vector<Var> reduced;
  Indices at;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Var var(fmt::format("{}{}", mask[axis] ? 'k' : 'i', axis), shape[axis]);
    (mask[axis] ? reduced : kept).push_back(var);
    if (mask[axis] && keepdims) kept.emplace_back(fmt::format("i{}", axis), 1);
    at.emplace_back(var);
  }
  return compute(tag.op, kept, reduce(reducer, reduced, widen(element(at))), tag);
}

Index reduced_count(const Dims& shape, const std::vector<bool>& mask) {
  Index count = 1;
  for (const int64_t axis : axes_in(mask)) count = count * shape[axis];
  return count;
}

}  // namespace plait::ops
