// The views that are made of several pieces.
#include "plait/ops/indexing.h"
#include "plait/ops/patterns.h"
#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

constexpr int64_t kMaxPeriod = 1024;

struct Piece {
  Tensor tensor;
  Index start;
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

bool is_computed(const Index& length) {
  return std::ranges::any_of(length.sizes(), [](const Var& size) { return !!size.size()->source; });
}

/// As a view, its length would be a sum of so many sizes that nothing could be proved about it.
bool has_many_computed_lengths(const std::vector<Piece>& pieces, size_t axis) {
  constexpr int kMostInView = 8;
  return std::ranges::count_if(pieces, [&](const Piece& piece) {
           return is_computed(piece.tensor->dims[axis]);
         }) > kMostInView;
}

/// Writes the pieces one after another, into a tensor whose length is a size of its own.
Tensor collected(const std::vector<Piece>& pieces, const Index& extent, int64_t axis) {
  const Tag tag{"concatenate"};
  std::vector<Tensor> starts{scalar(Index(0), DType::Int64)};
  for (const Piece& piece : pieces)
    starts.push_back(starts.back() + scalar(piece.tensor->dims[axis], DType::Int64));
  const Tensor first = move_axis(pieces[0].tensor, axis, 0);
  Dims shape = first->dims;
  shape[0] = computed_size(tag.op, starts.back(), extent);
  Tensor result = broadcast_to(like(first, 0), shape);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Tensor part = move_axis(pieces[i].tensor, axis, 0);
    const Tensor places = arange(Index(0), part->dims[0], 1, DType::Int64) + starts[i];
    result = scatter_at(result, {places}, part, std::nullopt);
  }
  return move_axis(result, 0, axis);
}

std::pair<Dims, Dims> sides_of(const std::vector<Padding>& widths) {
  Dims before, after;
  for (const Padding& width : widths) {
    before.emplace_back(width.before);
    after.emplace_back(width.after);
  }
  return {before, after};
}

Dims padded_shape(const Tensor& x, const Dims& before, const Dims& after) {
  check_one_per_axis("pad", "widths", before.size(), x);
  check_one_per_axis("pad", "widths", after.size(), x);
  Dims shape = x->dims;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const Index& width : {before[axis], after[axis]}) {
      if (width.is_constant()) check_at_least("pad", "a width of", width.constant(), 0);
      shape[axis] = add_extents("pad", shape[axis], width);
    }
  }
  return shape;
}

Tag pad_tag(const Dims& before, const Dims& after) {
  if (!before.is_fixed() || !after.is_fixed()) return {"pad"};
  return {"pad", {{"before", before.room()}, {"after", after.room()}}};
}

/// The same as fold_inside, for a mirrored border that is no wider than the tensor.
Index fold_once(const Index& position, const Index& length, int64_t widest, Border border) {
  const Index last = length - 1;
  if (border == Border::Edge) return min(max(position, 0), last);
  if (border == Border::Wrap) return floor_mod(position + (length * widest), length);
  const int64_t repeated = border == Border::Symmetric ? 1 : 0;
  return min(max(position, -position - repeated), (last * 2) + repeated - position);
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

  Dims shape = first->dims;
  Index extent;
  for (const Tensor& part : parts) {
    for (size_t d = 0; d < shape.size() && rank_of(part) == shape.size(); ++d) {
      if (may_equal(shape[d], part->dims[d])) shape[d] = Index(simpler(shape[d], part->dims[d]));
    }
  }
  std::vector<Piece> pieces;
  for (const Tensor& part : parts) {
    check_same_dtype("concatenate", first->dtype, part->dtype);
    if (rank_of(part) == rank_of(first)) shape[along] = part->dims[along];
    if (!may_equal(part->dims, shape)) {
      fail(ErrorKind::Value,
           "concatenate: received shapes {} and {}, expected them to differ only along axis {}",
           to_string(first->dims), to_string(part->dims), along);
    }
    if (shape[along] != 0) pieces.push_back({conformed("concatenate", part, shape), extent});
    extent = add_extents("concatenate", extent, shape[along]);
  }
  if (has_many_computed_lengths(pieces, along))
    return collected(pieces, extent, static_cast<int64_t>(along));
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
    slices.push_back(expand_dims(with_dims("stack", "a tensor", part, parts[0]->dims), {axis}));
  }
  return concatenate(slices, axis);
}

Tensor pad(const Tensor& x, const std::vector<Padding>& widths, const Tensor& value) {
  const auto [before, after] = sides_of(widths);
  return pad(x, before, after, value);
}

Tensor pad(const Tensor& x, const Dims& before, const Dims& after, const Tensor& value) {
  Dims shape = padded_shape(x, before, after);
  Conditions needed = joined(before, after);
  // Padding up to a multiple is spelled so that a reshape into windows can divide it.
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t period = (before[axis] + after[axis]).range().max + 1;
    if (period < 2 || period >= kMaxPeriod) continue;
    const Index multiple = ceil_div(x->dims[axis], period) * period;
    if (!look_alike(shape[axis], multiple)) continue;
    needed.insert(needed.end(), {shape[axis] - multiple, multiple - shape[axis]});
    shape[axis] = multiple;
  }
  check_same_dtype("pad", x->dtype, value->dtype);
  if (value->dims.count() != 1) {
    fail(ErrorKind::Value, "pad: received a value of shape {}, expected one element",
         to_string(value->dims));
  }
  if (shape == x->dims) return fresh(x);

  const Expr fill = broadcast_read(value, Indices(rank_of(value)));
  const Tensor result = define(pad_tag(before, after), shape, x->dtype, [&](Indices at) {
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] - before[axis];
    return read_or(x, at, fill);
  });
  return requiring("pad", result, needed);
}

Tensor pad(const Tensor& x, const std::vector<Padding>& widths, Border border) {
  const auto sides = sides_of(widths);
  const Dims shape = padded_shape(x, sides.first, sides.second);
  Conditions needed;
  if (shape == x->dims) return fresh(x);

  Tag tag = pad_tag(sides.first, sides.second);
  tag.attributes["border"] = {static_cast<int64_t>(border)};
  const Tensor result = view(tag, x, shape, [&](Indices at) {
    if (is_empty(x)) {
      fail(ErrorKind::Value, "pad: received shape {}, expected elements to fill the border from",
           to_string(x->dims));
    }
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const Index& length = x->dims[axis];
      const int64_t widest = std::max(widths[axis].before, widths[axis].after);
      if (widest == 0) continue;
      const Index position = at[axis] - widths[axis].before;
      if (length.is_constant()) {
        at[axis] = fold_inside(position, length.constant(), border);
        continue;
      }
      at[axis] = fold_once(position, length, widest, border);
      const bool mirrors = border == Border::Reflect || border == Border::Symmetric;
      needed.push_back(length - (mirrors ? widest + (border == Border::Reflect ? 1 : 0) : 1));
    }
    return at;
  });
  return requiring("pad", result, needed);
}

}  // namespace plait::ops
