#include "plait/ops/indexing.h"

#include <algorithm>

#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

using PositionMap = std::function<Index(const Indices&)>;

/// The values of a constant tensor of indices, checked and counted from the front.
Array normalized_table(const char* op, const Tensor& indices, const Tensor& x, size_t axis) {
  const Array table = Array::allocate(DType::Int64, indices->shape);
  for (int64_t entry = 0, size = table.size(); entry < size; ++entry) {
    int64_t position = indices->data.get(entry).as_int();
    if (position < 0 && is_unsigned(indices->dtype)) position = INT64_MAX;
    table.set(entry, Scalar::from_int(DType::Int64, normalize_position(op, position, x, axis)));
  }
  return table;
}

/// The step along each axis of a table whose values are evenly spaced along all of them.
std::optional<std::vector<int64_t>> even_steps(const Array& table) {
  const auto value = [&](int64_t entry) { return table.get(entry).as_int(); };
  std::vector<int64_t> steps;
  const int64_t size = table.size();
  int64_t stride = size;
  for (const int64_t extent : table.shape) {
    stride /= extent;
    steps.push_back(extent == 1 ? 0 : value(stride) - value(0));
    for (int64_t entry = 0; entry < size; ++entry) {
      const bool has_previous = (entry / stride) % extent > 0;
      if (has_previous && value(entry) - value(entry - stride) != steps.back()) return std::nullopt;
    }
  }
  return steps;
}

/// From subscripts of `indices`, which is not empty, to the position that it holds there.
PositionMap positions_in(const char* op, const Tensor& indices, const Tensor& x, size_t axis) {
  const Index extent = x->dims[axis];
  if (extent == 0) {
    fail(ErrorKind::Index, "{}: received indices into axis {} of shape {}, which is empty", op,
         axis, to_string(x->dims));
  }
  if (indices->kind != TensorKind::Constant || extent.has_sizes()) {
    return [=](const Indices& at) {
      Expr position = cast(DType::Int64, broadcast_read(indices, at));
      if (is_signed(indices->dtype)) {
        position = select(less(position, index_value(0)), position + index_value(extent), position);
      }
      return extent.has_sizes() ? checked(position.node(), extent) : to_index(position, extent);
    };
  }
  const Array table = normalized_table(op, indices, x, axis);
  if (const auto steps = even_steps(table)) {
    return [steps = *steps, first = table.get(0).as_int()](const Indices& at) {
      Index position = first;
      for (size_t d = 0; d < at.size(); ++d) position = position + (at[d] * steps[d]);
      return position;
    };
  }
  return [extent, positions = constant(indices->name, table)](const Indices& at) {
    return to_index(read(positions, at), extent);
  };
}

/// The shape of x[indices...].
Dims selected_shape(const char* op, const Tensor& x, const std::vector<Tensor>& indices) {
  if (indices.size() > rank_of(x)) {
    fail(ErrorKind::Index, "{}: received {} subscripts, expected at most {} for shape {}", op,
         indices.size(), rank_of(x), to_string(x->dims));
  }
  Dims shape;
  for (const Tensor& positions : indices) {
    check_domain(op, positions->dtype, Domain::Integers);
    shape = broadcast_shapes(op, shape, positions->dims);
  }
  shape.insert(shape.end(), x->dims.begin() + std::ssize(indices), x->dims.end());
  return shape;
}

/// Where in `x` the element `at` of x[indices...] is.
Indices selected_element(const char* op, const Tensor& x, const std::vector<Tensor>& indices,
                         const Indices& at) {
  const auto whole_axes = at.end() - (std::ssize(x->dims) - std::ssize(indices));
  const Dims points = entries(selected_shape(op, x, indices), 0, at.end() - whole_axes);
  Indices element;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Tensor positions = broadcasting_to(op, "indices", indices[axis], points);
    element.push_back(positions_in(
        op, positions, x, axis)(broadcast_indices(positions->dims, {at.begin(), whole_axes})));
  }
  element.insert(element.end(), whole_axes, at.end());
  return element;
}

/// Where an update that takes `count` steps of `stride` along `axis` begins.
Index first_position(const Tensor& x, size_t axis, const Offset& begin, const Index& length,
                     int64_t stride, Conditions& needed) {
  if (length.has_sizes() || x->dims[axis].has_sizes()) {
    const Index travel = (length - 1) * std::abs(stride);
    const Index spare = x->dims[axis] - 1 - travel, least = stride < 0 ? travel : 0;
    needed.push_back(spare);
    if (const auto* offset = std::get_if<Tensor>(&begin)) {
      const Expr value = cast(DType::Int64, read(*offset, Indices(rank_of(*offset))));
      return to_index(least == 0 ? value : value - index_value(least), spare + 1) + least;
    }
    const int64_t given = std::get<int64_t>(begin);
    Index position = given < 0 ? x->dims[axis] + given : given;
    needed.insert(needed.end(), {position - least, spare + least - position});
    return position;
  }
  const int64_t extent = fixed(x->dims[axis]), count = fixed(length);
  int64_t travel = 0;
  if (__builtin_mul_overflow(count - 1, stride, &travel) || travel >= extent || travel <= -extent) {
    fail(ErrorKind::Value,
         "strided_set: received {} elements at stride {}, expected them to fit axis {} of shape {}",
         count, stride, axis, to_string(x->dims));
  }
  const int64_t least = std::max<int64_t>(0, -travel);
  const int64_t choices = extent - std::abs(travel);

  if (const auto* offset = std::get_if<Tensor>(&begin)) {
    const Expr value = cast(DType::Int64, read(*offset, Indices(rank_of(*offset))));
    return to_index(least == 0 ? value : value - index_value(least), choices) + least;
  }
  const int64_t position = normalize_position("strided_set", std::get<int64_t>(begin), x, axis);
  if (position < least || position >= least + choices) {
    fail(
        ErrorKind::Index,
        "strided_set: received begin {} on axis {}, expected one in [{}, {}) for the update to fit",
        std::get<int64_t>(begin), axis, least, least + choices);
  }
  return position;
}

}  // namespace

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis) {
  check_domain("take", indices->dtype, Domain::Integers);
  const size_t along = normalize_axis("take", axis, rank_of(x));
  const auto first = static_cast<ptrdiff_t>(along);
  const auto last = first + std::ssize(indices->dims);

  Dims shape = x->dims;
  shape.insert(shape.erase(shape.begin() + first), indices->dims.begin(), indices->dims.end());
  return view({"take", {{"axis", {first}}}}, x, shape, [&](Indices at) {
    const Index position =
        positions_in("take", indices, x, along)({at.begin() + first, at.begin() + last});
    at.insert(at.erase(at.begin() + first, at.begin() + last), position);
    return at;
  });
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  const char* op = "take_along_axis";
  check_domain(op, indices->dtype, Domain::Integers);
  const size_t along = normalize_axis(op, axis, rank_of(x));
  check_rank(op, "indices", indices, rank_of(x));
  Dims shape = x->dims;
  shape[along] = indices->dims[along];
  shape = broadcast_shapes(op, shape, indices->dims);
  const Tensor positions = broadcasting_to(op, "indices", indices, shape);
  Dims whole = shape;
  whole[along] = x->dims[along];
  const Tensor values = broadcasting_to(op, "a tensor", x, whole);
  return view({op}, values, shape, [&](const Indices& at) {
    Indices source = broadcast_indices(values->dims, at);
    source[along] =
        positions_in(op, positions, values, along)(broadcast_indices(positions->dims, at));
    return source;
  });
}

Tensor reverse_sequences(const Tensor& x, const Tensor& lengths, int64_t time_axis) {
  const char* op = "reverse_sequences";
  check_least_rank(op, "an input", x, 2);
  const size_t time = normalize_axis(op, time_axis, 2);
  check_domain(op, lengths->dtype, Domain::Integers);
  const Tensor ends = with_dims(op, "lengths", lengths, {x->dims[1 - time]});
  return view({op}, x, x->dims, [&](Indices at) {
    const Expr length = cast(DType::Int64, read(ends, {at[1 - time]}));
    const Expr step = index_value(at[time]);
    const Expr mirrored = select(less(step, length), subtract(length, 1) - step, step);
    // A negative length must fail the check, as one that is too great does.
    at[time] = to_index(select(less(length, 0), length, mirrored), x->dims[time]);
    return at;
  });
}

Tensor strided_set(const Tensor& x, const Tensor& update, const std::vector<Offset>& begin,
                   const std::vector<int64_t>& strides) {
  check_same_dtype("strided_set", x->dtype, update->dtype);
  check_one_per_axis("strided_set", "an update shape", rank_of(update), x);
  check_one_per_axis("strided_set", "begin", begin.size(), x);
  check_one_per_axis("strided_set", "strides", strides.size(), x);
  if (std::ranges::count(strides, 0) > 0) {
    fail(ErrorKind::Value, "strided_set: received strides {}, expected none to be 0",
         to_string(strides));
  }
  for (const Offset& entry : begin) {
    const auto* offset = std::get_if<Tensor>(&entry);
    if (offset == nullptr) continue;
    check_domain("strided_set", (*offset)->dtype, Domain::Integers);
    if ((*offset)->dims.count() != 1) {
      fail(ErrorKind::Value, "strided_set: received an offset of shape {}, expected one element",
           to_string((*offset)->dims));
    }
  }
  if (is_empty(update)) return fresh(x);

  const std::vector<Var> axes = make_axes(update->dims);
  const Indices at = as_indices(axes);
  Indices destination;
  Conditions needed;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    const Index first =
        first_position(x, axis, begin[axis], update->dims[axis], strides[axis], needed);
    destination.push_back(first + (at[axis] * strides[axis]));
  }
  return requiring("strided_set",
                   plait::update("strided_set", x, axes, destination, read(update, at),
                                 {"strided_set", {{"strides", strides}}}),
                   needed);
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis) {
  check_domain("scatter", indices->dtype, Domain::Integers);
  check_same_dtype("scatter", x->dtype, updates->dtype);
  const size_t along = normalize_axis("scatter", axis, rank_of(x));
  check_one_per_axis("scatter", "an indices shape", rank_of(indices), x);
  const Tensor values = broadcasting_to("scatter", "updates", updates, indices->dims);
  Conditions needed;
  for (size_t d = 0; d < rank_of(x); ++d) {
    if (d != along) needed.push_back(x->dims[d] - indices->dims[d]);
    if (d == along || needed.back().range().max >= 0) continue;
    fail(ErrorKind::Value,
         "scatter: received indices of shape {}, expected them to fit {} on every axis but {}",
         to_string(indices->dims), to_string(x->dims), along);
  }
  if (is_empty(indices)) return fresh(x);

  const std::vector<Var> axes = make_axes(indices->dims);
  const Indices at = as_indices(axes);
  Indices destination = at;
  destination[along] = positions_in("scatter", indices, x, along)(at);
  return requiring("scatter",
                   update("scatter", x, axes, destination, broadcast_read(values, at),
                          {"scatter", {{"axis", {static_cast<int64_t>(along)}}}}),
                   needed);
}

Tensor gather(const Tensor& x, const std::vector<Tensor>& indices) {
  return view({"gather"}, x, selected_shape("gather", x, indices),
              [&](const Indices& at) { return selected_element("gather", x, indices, at); });
}

Tensor scatter_at(const Tensor& x, const std::vector<Tensor>& indices, const Tensor& updates,
                  std::optional<Op> combine) {
  check_same_dtype("scatter", x->dtype, updates->dtype);
  const Tensor values =
      with_dims("scatter", "updates", updates, selected_shape("scatter", x, indices));
  if (combine == Op::Add || combine == Op::Mul) check_domain("scatter", x->dtype, Domain::Numbers);
  if (is_empty(values)) return fresh(x);
  const DType working = combine ? arithmetic_type(x->dtype) : x->dtype;
  const std::vector<Var> axes = make_axes(values->dims);
  const Indices at = as_indices(axes);
  return cast(make_tensor({.kind = TensorKind::Update,
                           .name = "scatter",
                           .axes = axes,
                           .body = cast(working, read(values, at)),
                           .base = working == x->dtype ? x : cast(x, working),
                           .destination = selected_element("scatter", x, indices, at),
                           .combine = combine,
                           .tag = {"scatter"}}),
              x->dtype);
}

Tensor scatter_mean(const Tensor& x, const std::vector<Tensor>& indices, const Tensor& updates) {
  check_domain("scatter", x->dtype, Domain::Numbers);
  check_same_dtype("scatter", x->dtype, updates->dtype);
  const DType wide = x->dtype == DType::UInt64 ? DType::UInt64 : DType::Int64;
  const Tensor one = scalar(Scalar::from_int(wide, 1));
  const auto total = [&](const Tensor& base, const Tensor& terms) {
    return scatter_at(base, indices, terms, Op::Add);
  };
  const Tensor counts = total(broadcast_to(one, x->dims), broadcast_to(one, updates->dims));
  if (is_float(x->dtype)) return total(x, updates) / cast(counts, x->dtype);
  // Dividing each term first keeps the sums from overflowing.
  const auto total_of = [&, divisors = gather(counts, indices)](const Elementwise& part) {
    return total(part(as_type(x, wide), counts), part(as_type(updates, wide), divisors));
  };
  return as_type(total_of(floor_divide) + floor_divide(total_of(remainder), counts), x->dtype);
}

}  // namespace plait::ops
