// The views that are made of several pieces.
#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

struct Piece {
  Tensor tensor;
  int64_t start;
};

/// A balanced tree, so that its depth stays small for any number of pieces.
Expr choose(std::span<const Piece> pieces, Indices at, size_t axis) {
  if (pieces.size() == 1) {
    at[axis] = at[axis] - pieces[0].start;
    return read(pieces[0].tensor, at);
  }
  const size_t half = pieces.size() / 2;
  const Expr first = choose(pieces.first(half), at, axis);
  return if_then_else({below(at[axis], pieces[half].start)}, first,
                      choose(pieces.subspan(half), at, axis));
}

Shape padded_shape(const Tensor& x, const std::vector<Padding>& widths) {
  check_one_per_axis("pad", "widths", widths.size(), x);
  Shape shape = x->shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const int64_t width : {widths[axis].before, widths[axis].after}) {
      check_at_least("pad", "a width of", width, 0);
      shape[axis] = add_extents("pad", shape[axis], width);
    }
  }
  return shape;
}

Tag pad_tag(const std::vector<Padding>& widths) {
  Tag tag{"pad"};
  for (const Padding& width : widths) {
    tag.attributes["before"].push_back(width.before);
    tag.attributes["after"].push_back(width.after);
  }
  return tag;
}

/// Brings a position that may lie in the border into [0, extent).
Index fold_inside(const Index& position, int64_t extent, Border border) {
  if (border == Border::Wrap) return floor_mod(position, extent);
  const int64_t last = extent - 1;
  if (border == Border::Edge || last == 0) return min(max(position, 0), last);
  const int64_t repeated = border == Border::Symmetric ? 1 : 0;
  const Index phase = floor_mod(position, 2 * (last + repeated));
  // The outer min changes no value. It shows the bound, which the inner one's range does not.
  return min(min(phase, (2 * last) + repeated - phase), last);
}

}  // namespace

Tensor concatenate(const std::vector<Tensor>& parts, int64_t axis) {
  if (parts.empty()) fail(ErrorKind::Value, "concatenate: received no tensors, expected some");
  const Tensor& first = parts[0];
  const size_t along = normalize_axis("concatenate", axis, rank_of(first));

  Shape shape = first->shape;
  int64_t extent = 0;
  std::vector<Piece> pieces;
  for (const Tensor& part : parts) {
    check_same_dtype("concatenate", first->dtype, part->dtype);
    if (rank_of(part) == rank_of(first)) shape[along] = part->shape[along];
    if (part->shape != shape) {
      fail(ErrorKind::Value,
           "concatenate: received shapes {} and {}, expected them to differ only along axis {}",
           to_string(first->shape), to_string(part->shape), along);
    }
    if (shape[along] > 0) pieces.push_back({part, extent});
    extent = add_extents("concatenate", extent, shape[along]);
  }
  shape[along] = extent;
  return define({"concatenate", {{"axis", {static_cast<int64_t>(along)}}}}, shape, first->dtype,
                [&](const Indices& at) { return choose(pieces, at, along); });
}

Tensor stack(const std::vector<Tensor>& parts, int64_t axis) {
  if (parts.empty()) fail(ErrorKind::Value, "stack: received no tensors, expected some");
  normalize_axis("stack", axis, rank_of(parts[0]) + 1);
  std::vector<Tensor> slices;
  for (const Tensor& part : parts) {
    check_same_dtype("stack", parts[0]->dtype, part->dtype);
    check_has_shape("stack", "a tensor", part, parts[0]->shape);
    slices.push_back(expand_dims(part, {axis}));
  }
  return concatenate(slices, axis);
}

Tensor pad(const Tensor& x, const std::vector<Padding>& widths, const Tensor& value) {
  const Shape shape = padded_shape(x, widths);
  check_same_dtype("pad", x->dtype, value->dtype);
  if (value->size() != 1) {
    fail(ErrorKind::Value, "pad: received a value of shape {}, expected one element",
         to_string(value->shape));
  }
  if (shape == x->shape) return fresh(x);

  const Expr fill = broadcast_read(value, Indices(rank_of(value)));
  return define(pad_tag(widths), shape, x->dtype, [&](Indices at) {
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] - widths[axis].before;
    return read_or(x, at, fill);
  });
}

Tensor pad(const Tensor& x, const std::vector<Padding>& widths, Border border) {
  const Shape shape = padded_shape(x, widths);
  if (shape == x->shape) return fresh(x);

  Tag tag = pad_tag(widths);
  tag.attributes["border"] = {static_cast<int64_t>(border)};
  return view(tag, x, shape, [&](Indices at) {
    if (x->size() == 0) {
      fail(ErrorKind::Value, "pad: received shape {}, expected elements to fill the border from",
           to_string(x->shape));
    }
    for (size_t axis = 0; axis < at.size(); ++axis) {
      at[axis] = fold_inside(at[axis] - widths[axis].before, x->shape[axis], border);
    }
    return at;
  });
}

}  // namespace plait::ops
