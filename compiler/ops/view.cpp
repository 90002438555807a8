// The views that rearrange a whole tensor.
#include "plait/ops/view.h"

#include <algorithm>

#include "plait/ir/text.h"
#include "support.h"

namespace plait::ops {
namespace {

Tensor with_shape(const char* op, const Tensor& x, const Dims& shape) {
  if (shape == x->dims) return x;
  return define({op}, shape, x->dtype, [&](const Indices& at) {
    return is_empty(x) ? literal(x->dtype, 0) : read(x, unflatten(flatten(at, shape), x->dims));
  });
}

}  // namespace

Tensor fresh(const Tensor& x) {
  Tensor source = x;
  while (source->kind == TensorKind::Compute && source->body->kind == ExprKind::Read) {
    source = source->body->tensor;
  }
  if (source->kind != TensorKind::Input) return x;
  // Placement gives an output memory of its own if this is among its operators.
  const std::string op = "identity";
  TensorNode node = *(source == x ? view({op}, x, x->dims, std::identity()) : x);
  if (source != x) node.merged.push_back(op);
  node.quantization = x->quantization;
  return make_tensor(std::move(node));
}

Tensor reshape(const Tensor& x, Dims shape) {
  const Dims given = shape;
  if (std::ranges::count(shape, -1) > 1) {
    fail(ErrorKind::Value, "reshape: received shape {}, expected at most one -1", to_string(given));
  }
  const auto inferred = std::ranges::find(shape, -1);
  if (inferred != shape.end()) *inferred = 1;
  check_shape("reshape", shape);
  // An exporter may spell a length otherwise than the operator that made it. Only the tensor's own
  // spelling cancels out of the subscripts, so a run checks that the two agree.
  Conditions needed;
  for (Index& length : shape) {
    const auto own =
        std::ranges::find_if(x->dims, [&](const Index& each) { return look_alike(each, length); });
    if (own == x->dims.end() || std::ranges::count(x->dims, length) > 0) continue;
    needed.insert(needed.end(), {length - *own, *own - length});
    length = *own;
  }
  const Index count = x->dims.count();
  if (inferred != shape.end()) {
    if (is_empty(shape)) {
      fail(ErrorKind::Value, "reshape: received shape {}, expected no 0 beside a -1",
           to_string(given));
    }
    *inferred = floor_div(count, shape.count());
  }
  if (!may_equal(shape.count(), count)) {
    fail(ErrorKind::Value, "reshape: received shape {}, expected one with the {} elements of {}",
         to_string(given), to_string(count), to_string(x->dims));
  }
  needed.insert(needed.end(), {shape.count() - count, count - shape.count()});
  return requiring("reshape", with_shape("reshape", x, shape), needed);
}

Tensor transpose(const Tensor& x, const Axes& axes) {
  std::vector<size_t> order;
  if (axes) {
    check_one_per_axis("transpose", "axes", axes->size(), x);
    order = normalize_axes("transpose", *axes, rank_of(x));
  } else {
    for (size_t axis = rank_of(x); axis > 0; --axis) order.push_back(axis - 1);
  }
  if (std::ranges::is_sorted(order)) return x;

  Dims shape;
  for (const size_t axis : order) shape.push_back(x->dims[axis]);
  const Tag tag{"transpose", {{"axes", {order.begin(), order.end()}}}};
  return view(tag, x, shape, [&](const Indices& at) {
    Indices source(at.size());
    for (size_t axis = 0; axis < at.size(); ++axis) source[order[axis]] = at[axis];
    return source;
  });
}

Tensor swap_axes(const Tensor& x, int64_t first, int64_t second) {
  std::vector<int64_t> order = axis_range(0, rank_of(x));
  std::swap(order[normalize_axis("swap_axes", first, rank_of(x))],
            order[normalize_axis("swap_axes", second, rank_of(x))]);
  return transpose(x, order);
}

Tensor move_axis(const Tensor& x, int64_t source, int64_t destination) {
  const auto from = static_cast<int64_t>(normalize_axis("move_axis", source, rank_of(x)));
  const auto to = static_cast<int64_t>(normalize_axis("move_axis", destination, rank_of(x)));
  std::vector<int64_t> order = axis_range(0, rank_of(x));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Tensor tile(const Tensor& x, const Dims& repeats) {
  check_one_per_axis("tile", "repeats", repeats.size(), x);
  Dims shape = x->dims;
  for (size_t d = 0; d < shape.size(); ++d) {
    check_shape("tile", {repeats[d], shape[d]});
    shape[d] = shape[d] * repeats[d];
  }
  if (shape == x->dims) return fresh(x);
  return view({"tile"}, x, shape, [&](Indices at) {
    for (size_t d = 0; d < at.size(); ++d) at[d] = floor_mod(at[d], x->dims[d]);
    return at;
  });
}

Tensor broadcast_to(const Tensor& x, const Dims& shape) {
  const Tensor source = broadcasting_to("broadcast_to", "a tensor", x, shape);
  if (shape == source->dims) return fresh(source);
  return view({"broadcast_to"}, source, shape,
              [&](const Indices& at) { return broadcast_indices(source->dims, at); });
}

Tensor flip(const Tensor& x, const Axes& axes) {
  const std::vector<int64_t> flipped = axes_in(axis_mask("flip", axes, rank_of(x)));
  return view({"flip", {{"axes", flipped}}}, x, x->dims, [&](Indices at) {
    for (const int64_t axis : flipped) at[axis] = (x->dims[axis] - 1) - at[axis];
    return at;
  });
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  const std::vector<bool> mask = axis_mask("squeeze", axes, rank_of(x));
  Dims shape, whole = x->dims;
  for (size_t axis = 0; axis < mask.size(); ++axis) {
    if (mask[axis] && may_equal(whole[axis], 1)) {
      // With no axes, the rank would depend on the sizes.
      whole[axis] = axes ? 1 : fixed(whole[axis]);
      continue;
    }
    if (mask[axis] && axes) {
      fail(ErrorKind::Value, "squeeze: received axis {} of shape {}, expected an axis of extent 1",
           axis, to_string(x->dims));
    }
    shape.push_back(x->dims[axis]);
  }
  return with_shape("squeeze", conformed("squeeze", x, whole), shape);
}

Tensor expand_dims(const Tensor& x, const std::vector<int64_t>& axes) {
  Dims shape;
  auto extent = x->dims.begin();
  for (const bool is_new : axis_mask("expand_dims", axes, rank_of(x) + axes.size())) {
    shape.push_back(is_new ? 1 : *extent++);
  }
  return with_shape("expand_dims", x, shape);
}

}  // namespace plait::ops
