#include "plait/ops/reduction.h"

#include "support.h"

namespace plait::ops {
namespace {

/// An operator's axes, checked against its operand.
struct Reduced {
  Reduced(const char* op, const Tensor& x, const Axes& axes, bool keepdims)
      : x(x), mask(axis_mask(op, axes, rank_of(x))), keepdims(keepdims) {
    tag = {op, {{"axes", axes_in(mask)}, {"keepdims", {keepdims ? 1 : 0}}}};
  }

  /// In the arithmetic type of `x`.
  Tensor by(Op reducer) const {
    const bool has_identity = reducer == Op::Add || reducer == Op::Mul;
    if (has_identity) {
      check_domain(tag.op, x->dtype, Domain::Numbers);
    } else if (reduced_count(x->shape, mask) == 0) {
      fail(ErrorKind::Value, "{}: received shape {}, expected at least one element along axes {}",
           tag.op, to_string(x->shape), to_string(axes_in(mask)));
    }
    return reduction(tag, reducer, x->shape, mask, keepdims,
                     [&](const Indices& at) { return read(x, at); });
  }

  Tensor x;
  std::vector<bool> mask;
  bool keepdims;
  Tag tag;
};

/// Finds the extreme, and then the least position that holds it.
Tensor position_of_extreme(const char* op, Op reducer, const Tensor& x, std::optional<int64_t> axis,
                           bool keepdims) {
  const Reduced reduced(op, x, axis ? Axes(std::vector{*axis}) : Axes(), keepdims);
  const Tensor extreme = reduced.by(reducer);
  return reduction(reduced.tag, Op::Min, x->shape, reduced.mask, keepdims, [&](const Indices& at) {
    Indices outer;
    Indices inner;
    Shape inner_shape;
    for (size_t d = 0; d < at.size(); ++d) {
      if (!reduced.mask[d]) {
        outer.push_back(at[d]);
        continue;
      }
      if (keepdims) outer.emplace_back(0);
      inner.push_back(at[d]);
      inner_shape.push_back(x->shape[d]);
    }
    const Expr value = widen(read(x, at));
    Expr found = equal(value, read(extreme, outer));
    if (is_float(x->dtype)) found = logical_or(found, isnan(value));
    return select(found, index_value(flatten(inner, inner_shape)),
                  index_value(element_count(inner_shape)));
  });
}

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, bool keepdims) {
  return cast(Reduced("sum", x, axes, keepdims).by(Op::Add), x->dtype);
}

Tensor prod(const Tensor& x, const Axes& axes, bool keepdims) {
  return cast(Reduced("prod", x, axes, keepdims).by(Op::Mul), x->dtype);
}

Tensor min(const Tensor& x, const Axes& axes, bool keepdims) {
  return cast(Reduced("min", x, axes, keepdims).by(Op::Min), x->dtype);
}

Tensor max(const Tensor& x, const Axes& axes, bool keepdims) {
  return cast(Reduced("max", x, axes, keepdims).by(Op::Max), x->dtype);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdims) {
  check_domain("mean", x->dtype, Domain::Floats);
  const Reduced reduced("mean", x, axes, keepdims);
  const Tensor total = reduced.by(Op::Add);
  const Expr count = literal(total->dtype, reduced_count(x->shape, reduced.mask));
  return define(reduced.tag, total->shape,
                [&](const Indices& at) { return cast(x->dtype, read(total, at) / count); });
}

Tensor argmin(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of_extreme("argmin", Op::Min, x, axis, keepdims);
}

Tensor argmax(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of_extreme("argmax", Op::Max, x, axis, keepdims);
}

}  // namespace plait::ops
