// The views that rearrange a whole tensor.
#include "plait/ops/view.h"

#include <algorithm>

#include "support.h"

namespace plait::ops {
namespace {

Tensor with_shape(const char* op, const Tensor& x, const Shape& shape) {
  if (shape == x->shape) return x;
  return view({op}, x, shape,
              [&](const Indices& at) { return unflatten(flatten(at, shape), x->shape); });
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
  TensorNode node = *(source == x ? view({op}, x, x->shape, std::identity()) : x);
  if (source != x) node.merged.push_back(op);
  node.quantization = x->quantization;
  return make_tensor(std::move(node));
}

Tensor reshape(const Tensor& x, Shape shape) {
  const Shape given = shape;
  if (std::ranges::count(shape, -1) > 1) {
    fail(ErrorKind::Value, "reshape: received shape {}, expected at most one -1", to_string(given));
  }
  const auto inferred = std::ranges::find(shape, -1);
  if (inferred != shape.end()) *inferred = 1;
  check_shape("reshape", shape);
  if (inferred != shape.end()) {
    const int64_t known = element_count(shape);
    if (known == 0) {
      fail(ErrorKind::Value, "reshape: received shape {}, expected no 0 beside a -1",
           to_string(given));
    }
    *inferred = x->size() / known;
  }
  if (element_count(shape) != x->size()) {
    fail(ErrorKind::Value, "reshape: received shape {}, expected one with the {} elements of {}",
         to_string(given), x->size(), to_string(x->shape));
  }
  return with_shape("reshape", x, shape);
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

  Shape shape;
  for (const size_t axis : order) shape.push_back(x->shape[axis]);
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

Tensor tile(const Tensor& x, const std::vector<int64_t>& repeats) {
  check_one_per_axis("tile", "repeats", repeats.size(), x);
  Shape shape = x->shape;
  for (size_t d = 0; d < shape.size(); ++d) {
    check_shape("tile", {repeats[d], shape[d]});
    shape[d] *= repeats[d];
  }
  if (shape == x->shape) return fresh(x);
  return view({"tile"}, x, shape, [&](Indices at) {
    for (size_t d = 0; d < at.size(); ++d) at[d] = floor_mod(at[d], x->shape[d]);
    return at;
  });
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  check_broadcasts("broadcast_to", "a tensor", x->shape, shape);
  if (shape == x->shape) return fresh(x);
  return view({"broadcast_to"}, x, shape,
              [&](const Indices& at) { return broadcast_indices(x->shape, at); });
}

Tensor flip(const Tensor& x, const Axes& axes) {
  const std::vector<int64_t> flipped = axes_in(axis_mask("flip", axes, rank_of(x)));
  return view({"flip", {{"axes", flipped}}}, x, x->shape, [&](Indices at) {
    for (const int64_t axis : flipped) at[axis] = (x->shape[axis] - 1) - at[axis];
    return at;
  });
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  const std::vector<bool> mask = axis_mask("squeeze", axes, rank_of(x));
  Shape shape;
  for (size_t axis = 0; axis < mask.size(); ++axis) {
    if (mask[axis] && x->shape[axis] == 1) continue;
    if (mask[axis] && axes) {
      fail(ErrorKind::Value, "squeeze: received axis {} of shape {}, expected an axis of extent 1",
           axis, to_string(x->shape));
    }
    shape.push_back(x->shape[axis]);
  }
  return with_shape("squeeze", x, shape);
}

Tensor expand_dims(const Tensor& x, const std::vector<int64_t>& axes) {
  Shape shape;
  auto extent = x->shape.begin();
  for (const bool is_new : axis_mask("expand_dims", axes, rank_of(x) + axes.size())) {
    shape.push_back(is_new ? 1 : *extent++);
  }
  return with_shape("expand_dims", x, shape);
}

}  // namespace plait::ops
