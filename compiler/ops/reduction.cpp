#include "plait/ops/reduction.h"

#include <algorithm>
#include <cmath>

#include "plait/ops/view.h"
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
    } else if (reduced_count(x->dims, mask) == 0) {
      fail(ErrorKind::Value, "{}: received shape {}, expected at least one element along axes {}",
           tag.op, to_string(x->dims), to_string(axes_in(mask)));
    }
    const Tensor result = of_elements(reducer);
    Conditions needed;
    for (const int64_t axis : axes_in(mask)) needed.push_back(x->dims[axis] - 1);
    return has_identity ? result : requiring(tag.op, result, needed);
  }

  /// The same, but the identity for none.
  Tensor of_elements(Op reducer) const {
    return of(reducer, [&](const Indices& at) { return read(x, at); });
  }

  /// The same of any function of the elements.
  Tensor of(Op reducer, const std::function<Expr(const Indices&)>& element) const {
    return reduction(tag, reducer, x->dims, mask, keepdims, element);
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
  return reduced.of(Op::Min, [&](const Indices& at) {
    Indices outer;
    Indices inner;
    Dims inner_shape;
    for (size_t d = 0; d < at.size(); ++d) {
      if (!reduced.mask[d]) {
        outer.push_back(at[d]);
        continue;
      }
      if (keepdims) outer.emplace_back(0);
      inner.push_back(at[d]);
      inner_shape.push_back(x->dims[d]);
    }
    const Expr value = widen(read(x, at));
    Expr found = equal(value, read(extreme, outer));
    if (is_float(x->dtype)) found = logical_or(found, isnan(value));
    return select(found, index_value(flatten(inner, inner_shape)),
                  index_value(inner_shape.count()));
  });
}

Tensor mean_of_at_least(int64_t least, const Tensor& x, const Axes& axes, bool keepdims) {
  check_domain("mean", x->dtype, Domain::Floats);
  const Reduced reduced("mean", x, axes, keepdims);
  const Tensor total = reduced.by(Op::Add);
  const Index terms = reduced_count(x->dims, reduced.mask);
  const Expr count = cast(total->dtype, index_value(least > 0 ? plait::max(terms, least) : terms));
  return define(reduced.tag, total->dims,
                [&](const Indices& at) { return cast(x->dtype, read(total, at) / count); });
}

Tensor of_truths(const char* op, Op reducer, const Tensor& x, const Axes& axes, bool keepdims) {
  return Reduced(op, x, axes, keepdims).of(reducer, [&](const Indices& at) {
    return cast(DType::Bool, read(x, at));
  });
}

}  // namespace

Tensor lp_norm(const Tensor& x, int64_t p, const std::function<Tensor(const Tensor&)>& total) {
  check_at_least("norm", "p =", p, 1);
  if (p == 1) return total(abs(x));
  check_domain("norm", x->dtype, Domain::Floats);
  const Tensor wide = widen(x);
  if (p == 2) return as_type(sqrt(total(wide * wide)), x->dtype);
  return as_type(power(total(power(abs(wide), p)), 1 / static_cast<double>(p)), x->dtype);
}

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

Tensor least(const Tensor& x, const Axes& axes, bool keepdims) {
  return cast(Reduced("min", x, axes, keepdims).of_elements(Op::Min), x->dtype);
}

Tensor greatest(const Tensor& x, const Axes& axes, bool keepdims) {
  return cast(Reduced("max", x, axes, keepdims).of_elements(Op::Max), x->dtype);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdims) {
  return mean_of_at_least(0, x, axes, keepdims);
}

Tensor mean_or_zero(const Tensor& x, const Axes& axes, bool keepdims) {
  return mean_of_at_least(1, x, axes, keepdims);
}

Tensor truncated_mean(const Tensor& x, const Axes& axes, bool keepdims) {
  check_domain("mean", x->dtype, Domain::Integers);

  // Dividing each term first keeps the sums from overflowing.
  const Tensor wide = as_type(x, is_unsigned(x->dtype) ? DType::UInt64 : DType::Int64);
  const Tensor count = scalar(
      plait::max(reduced_count(x->dims, axis_mask("mean", axes, rank_of(x))), 1), wide->dtype);
  const Tensor rests = sum(remainder(wide, count), axes, keepdims);
  const Tensor below = sum(floor_divide(wide, count), axes, keepdims) + floor_divide(rests, count);
  const Tensor is_inexact = not_equal(remainder(rests, count), 0);
  return as_type(where(logical_and(less(below, 0), is_inexact), add(below, 1), below), x->dtype);
}

Tensor var(const Tensor& x, const Axes& axes, bool keepdims, double ddof) {
  check_domain("var", x->dtype, Domain::Floats);
  const Index count = reduced_count(x->dims, axis_mask("var", axes, rank_of(x)));
  const Tensor wide = widen(x);
  const Tensor centred = wide - mean(wide, axes, true);
  const Tensor divisor = define({"size"}, {}, [&](const Indices&) {
    return cast(wide->dtype, maximum(subtract(cast(DType::Float64, index_value(count)), ddof), 0));
  });
  return as_type(sum(centred * centred, axes, keepdims) /
                     (count.is_constant() ? scalar(divisor->body->value) : divisor),
                 x->dtype);
}

Tensor norm(const Tensor& x, int64_t p, const Axes& axes, bool keepdims) {
  return lp_norm(x, p, [&](const Tensor& powers) { return sum(powers, axes, keepdims); });
}

Tensor log_sum_exp(const Tensor& x, const Axes& axes, bool keepdims) {
  check_domain("log_sum_exp", x->dtype, Domain::Floats);
  const Reduced reduced("log_sum_exp", x, axes, true);
  const Tensor peak = reduced.of_elements(Op::Max);
  const Tensor shift = where(less(abs(peak), HUGE_VAL), peak, like(peak, 0));
  const Tensor result = as_type(log(sum(exp(widen(x) - shift), axes, true)) + shift, x->dtype);
  return keepdims ? result : squeeze(result, axes_in(reduced.mask));
}

Tensor any(const Tensor& x, const Axes& axes, bool keepdims) {
  return of_truths("any", Op::Max, x, axes, keepdims);
}

Tensor all(const Tensor& x, const Axes& axes, bool keepdims) {
  return of_truths("all", Op::Min, x, axes, keepdims);
}

Tensor argmin(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of_extreme("argmin", Op::Min, x, axis, keepdims);
}

Tensor argmax(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of_extreme("argmax", Op::Max, x, axis, keepdims);
}

}  // namespace plait::ops
