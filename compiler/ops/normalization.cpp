#include <algorithm>
#include <cmath>

#include "plait/ops/nn.h"
#include "support.h"

namespace plait::ops {
namespace {

using Element = std::function<Expr(const Indices&)>;

/// An operator that normalizes `x` by statistics taken over some of its axes.
struct Statistics {
  /// The reduction of `element`, to be read at any element of `x`.
  Element over(Op reducer, const Element& element) const {
    return [result = reduction(tag, reducer, x->dims, mask, true, element)](const Indices& at) {
      return broadcast_read(result, at);
    };
  }

  /// `function` of a statistic, computed once for each rather than once for each element of `x`.
  Element then(const Element& statistic, const std::function<Expr(const Expr&)>& function) const {
    Dims shape = x->dims;
    for (const int64_t axis : axes_in(mask)) shape[axis] = 1;
    const Tensor result =
        define(tag, shape, [&](const Indices& at) { return function(statistic(at)); });
    return [result](const Indices& at) { return broadcast_read(result, at); };
  }

  Tensor result(const Element& element) const {
    return define(tag, x->dims, [&](const Indices& at) { return cast(x->dtype, element(at)); });
  }

  Expr count() const {
    return cast(arithmetic_type(x->dtype), index_value(reduced_count(x->dims, mask)));
  }

  Tensor x;
  std::vector<bool> mask;
  Tag tag;
};

Statistics statistics(const char* op, const Tensor& x, const std::vector<bool>& mask) {
  check_domain(op, x->dtype, Domain::Floats);
  return {x, mask, {op, {{"axes", axes_in(mask)}}}};
}

Statistics along_one_axis(const char* op, const Tensor& x, int64_t axis) {
  return statistics(op, x, axis_mask(op, std::vector{axis}, rank_of(x)));
}

Element values_of(const Tensor& x) {
  return [x](const Indices& at) { return widen(read(x, at)); };
}

/// `x` less its maximum, whose exponential cannot overflow.
Element shifted(const Statistics& rows) {
  const Element value = values_of(rows.x);
  return
      [value, peak = rows.over(Op::Max, value)](const Indices& at) { return value(at) - peak(at); };
}

/// Of the axes from `axis` on.
Statistics of_last_axes(const char* op, const Tensor& x, const Tensor& scale, const Tensor& bias,
                        int64_t axis) {
  std::vector<bool> mask(normalize_axis(op, axis, rank_of(x)), false);
  mask.resize(rank_of(x), true);
  Statistics rows = statistics(op, x, mask);
  for (const auto& [what, parameter] : {std::pair{"a scale", scale}, {"a bias", bias}}) {
    if (!parameter) continue;
    check_same_dtype(op, x->dtype, parameter->dtype);
    broadcasting_to(op, what, parameter, x->dims);
  }
  return rows;
}

/// `value` over its root mean square, times `scale`, plus `bias`.
Tensor normalized(const Statistics& rows, const Element& value, const Tensor& scale,
                  const Tensor& bias, double epsilon) {
  const Element squares =
      rows.over(Op::Add, [&](const Indices& at) { return value(at) * value(at); });
  const Element factor = rows.then(
      squares, [&](const Expr& total) { return rsqrt(add(divide(total, rows.count()), epsilon)); });
  return rows.result([&](const Indices& at) {
    const auto element = [&](const Tensor& parameter) {
      return widen(
          broadcast_read(broadcasting_to(rows.tag.op, "a parameter", parameter, rows.x->dims), at));
    };
    Expr result = value(at) * factor(at);
    if (scale) result = result * element(scale);
    return bias ? result + element(bias) : result;
  });
}

/// Scales and shifts each position along axis 1.
Tensor per_channel(const char* op, const Tensor& x, const Tensor& scale, const Tensor& bias) {
  check_has_shape(op, "a scale", scale, {x->dims[1]});
  check_has_shape(op, "a bias", bias, {x->dims[1]});
  Dims channels(rank_of(x) - 1, 1);
  channels[0] = x->dims[1];
  return (x * reshape(scale, channels)) + reshape(bias, channels);
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t axis) {
  const Statistics rows = along_one_axis("softmax", x, axis);
  const Element logit = shifted(rows);
  const Element weight =
      values_of(define(rows.tag, x->dims, [&](const Indices& at) { return exp(logit(at)); }));
  const Element total = rows.over(Op::Add, weight);
  return rows.result([&](const Indices& at) { return weight(at) / total(at); });
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  const Statistics rows = along_one_axis("log_softmax", x, axis);
  const Element logit = shifted(rows);
  // Each peak adds exactly 1 to the total, beside which the small terms would round away.
  const Expr zero = literal(arithmetic_type(x->dtype), 0);
  const Element is_peak = [&](const Indices& at) { return equal(logit(at), zero); };
  const Element peaks =
      rows.over(Op::Add, [&](const Indices& at) { return cast(zero->dtype, is_peak(at)); });
  const Element others = rows.over(
      Op::Add, [&](const Indices& at) { return select(is_peak(at), zero, exp(logit(at))); });
  const Element log_total = rows.then(
      [&](const Indices& at) { return others(at) + (peaks(at) - literal(zero->dtype, 1)); }, log1p);
  return rows.result([&](const Indices& at) { return logit(at) - log_total(at); });
}

Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon,
                  int64_t axis) {
  const Statistics rows = of_last_axes("layer_norm", x, scale, bias, axis);
  const Element value = values_of(x);
  const Element mean = rows.then(rows.over(Op::Add, value),
                                 [&](const Expr& total) { return divide(total, rows.count()); });
  const Element centred = [&](const Indices& at) { return value(at) - mean(at); };
  return normalized(rows, centred, scale, bias, epsilon);
}

Tensor rms_norm(const Tensor& x, const Tensor& scale, double epsilon, int64_t axis) {
  const Statistics rows = of_last_axes("rms_norm", x, scale, nullptr, axis);
  return normalized(rows, values_of(x), scale, nullptr, epsilon);
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& bias,
                  double epsilon) {
  const char* op = "group_norm";
  check_least_rank(op, "an input", x, 2);
  const Dims leading{x->dims[0], groups,
                     part_size(op, fixed(x->dims[1]), "channels", groups, "groups")};
  const Tensor y =
      layer_norm(reshape(x, joined(leading, entries(x->dims, 2))), nullptr, nullptr, epsilon, 2);
  if (scale->dims == Dims{groups}) return reshape(per_channel(op, y, scale, bias), x->dims);
  return per_channel(op, reshape(y, x->dims), scale, bias);
}

Tensor instance_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon) {
  return per_channel("instance_norm", layer_norm(x, nullptr, nullptr, epsilon, 2), scale, bias);
}

Tensor standardize(const Tensor& x, const Axes& axes, double epsilon) {
  const Tensor wide = widen(x);
  const Tensor deviation = sqrt(var(wide, axes, true));
  return as_type((wide - mean(wide, axes, true)) / add(deviation, epsilon), x->dtype);
}

Tensor lp_normalize(const Tensor& x, int64_t p, int64_t axis) {
  const Statistics rows = along_one_axis("lp_normalize", x, axis);
  // In units of the greatest element, no square overflows or vanishes.
  const Element value = values_of(x);
  const Element peak = rows.over(Op::Max, [&](const Indices& at) { return abs(value(at)); });
  const Element unit = rows.then(peak, [](const Expr& most) {
    return select(logical_and(greater(most, 0), less(most, HUGE_VAL)), most, like(most, 1));
  });
  const Tensor scaled =
      define(rows.tag, x->dims, [&](const Indices& at) { return value(at) / unit(at); });
  const Tensor size = norm(scaled, p, std::vector{axis}, true);
  return as_type(where(equal(size, 0), like(size, 0), scaled / size), x->dtype);
}

Tensor local_response_norm(const Tensor& x, int64_t size, double alpha, double beta, double bias) {
  const char* op = "local_response_norm";
  check_least_rank(op, "an input", x, 2);
  check_domain(op, x->dtype, Domain::Floats);
  check_at_least(op, "a size of", size, 1);
  const Var tap("k", size);
  const Tensor squares = define({op}, x->dims, arithmetic_type(x->dtype), [&](Indices at) {
    at[1] = at[1] + tap - ((size - 1) / 2);
    const Expr value = widen(read(x, at));
    return reduce(Op::Add, {tap},
                  if_then_else({at[1], below(at[1], x->dims[1])}, value * value, like(value, 0)));
  });
  const Tensor base = affine(squares, alpha / static_cast<double>(size), bias);
  return as_type(widen(x) / power(base, beta), x->dtype);
}

Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon, int64_t axis) {
  check_domain("batch_norm", x->dtype, Domain::Floats);
  const size_t channel_axis = normalize_axis("batch_norm", axis, rank_of(x));
  const Dims channels{x->dims[channel_axis]};
  for (const auto& [what, parameter] :
       {std::pair{"scale", scale}, {"bias", bias}, {"mean", mean}, {"variance", variance}}) {
    check_same_dtype("batch_norm", x->dtype, parameter->dtype);
    if (parameter->dims == channels) continue;
    fail(ErrorKind::Value, "batch_norm: received a {} of shape {}, expected {} for axis {} of {}",
         what, to_string(parameter->dims), to_string(channels), channel_axis, to_string(x->dims));
  }

  // The factor and the shift are tensors of their own, so that constant folding leaves only them.
  const Tag tag{"batch_norm", {{"axis", {static_cast<int64_t>(channel_axis)}}}};
  const Expr floor = literal(arithmetic_type(x->dtype), epsilon);
  const Tensor factor = define(tag, channels, [&](const Indices& c) {
    return widen(read(scale, c)) / sqrt(widen(read(variance, c)) + floor);
  });
  const Tensor shift = define(tag, channels, [&](const Indices& c) {
    return widen(read(bias, c)) - (widen(read(mean, c)) * read(factor, c));
  });
  return define(tag, x->dims, [&](const Indices& at) {
    const Indices c{at[channel_axis]};
    return cast(x->dtype, (widen(read(x, at)) * read(factor, c)) + read(shift, c));
  });
}

}  // namespace plait::ops
