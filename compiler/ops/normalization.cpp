#include <algorithm>

#include "plait/ops/nn.h"
#include "support.h"
#include "transcendental.h"

namespace plait::ops {
namespace {

using Element = std::function<Expr(const Indices&)>;

/// An operator that normalizes `x` by statistics taken over some of its axes.
struct Statistics {
  /// The reduction of `element`, to be read at any element of `x`.
  Element over(Op reducer, const Element& element) const {
    return [result = reduction(tag, reducer, x->shape, mask, true, element)](const Indices& at) {
      return broadcast_read(result, at);
    };
  }

  /// `function` of a statistic, computed once for each rather than once for each element of `x`.
  Element then(const Element& statistic, const std::function<Expr(const Expr&)>& function) const {
    Shape shape = x->shape;
    for (const int64_t axis : axes_in(mask)) shape[axis] = 1;
    const Tensor result =
        define(tag, shape, [&](const Indices& at) { return function(statistic(at)); });
    return [result](const Indices& at) { return broadcast_read(result, at); };
  }

  Tensor result(const Element& element) const {
    return define(tag, x->shape, [&](const Indices& at) { return cast(x->dtype, element(at)); });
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

}  // namespace

Tensor softmax(const Tensor& x, int64_t axis) {
  const Statistics rows = along_one_axis("softmax", x, axis);
  const Element logit = shifted(rows);
  const Element weight =
      values_of(define(rows.tag, x->shape, [&](const Indices& at) { return exp(logit(at)); }));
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
  std::vector<bool> mask(normalize_axis("layer_norm", axis, rank_of(x)), false);
  mask.resize(rank_of(x), true);
  const Statistics rows = statistics("layer_norm", x, mask);
  for (const auto& [what, parameter] : {std::pair{"a scale", scale}, {"a bias", bias}}) {
    if (!parameter) continue;
    check_same_dtype("layer_norm", x->dtype, parameter->dtype);
    check_broadcasts("layer_norm", what, parameter->shape, x->shape);
  }

  const DType type = arithmetic_type(x->dtype);
  const Expr count = literal(type, reduced_count(x->shape, mask));
  const Element value = values_of(x);
  const Element mean =
      rows.then(rows.over(Op::Add, value), [&](const Expr& total) { return total / count; });
  const Element centred = [&](const Indices& at) { return value(at) - mean(at); };
  const Element squares =
      rows.over(Op::Add, [&](const Indices& at) { return centred(at) * centred(at); });
  const Element inverse_deviation = rows.then(squares, [&](const Expr& total) {
    return literal(type, 1) / sqrt((total / count) + literal(type, epsilon));
  });
  return rows.result([&](const Indices& at) {
    Expr result = centred(at) * inverse_deviation(at);
    if (scale) result = result * widen(broadcast_read(scale, at));
    return bias ? result + widen(broadcast_read(bias, at)) : result;
  });
}

Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon, int64_t axis) {
  check_domain("batch_norm", x->dtype, Domain::Floats);
  const size_t channel_axis = normalize_axis("batch_norm", axis, rank_of(x));
  const Shape channels{x->shape[channel_axis]};
  for (const auto& [what, parameter] :
       {std::pair{"scale", scale}, {"bias", bias}, {"mean", mean}, {"variance", variance}}) {
    check_same_dtype("batch_norm", x->dtype, parameter->dtype);
    if (parameter->shape == channels) continue;
    fail(ErrorKind::Value, "batch_norm: received a {} of shape {}, expected {} for axis {} of {}",
         what, to_string(parameter->shape), to_string(channels), channel_axis, to_string(x->shape));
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
  return define(tag, x->shape, [&](const Indices& at) {
    const Indices c{at[channel_axis]};
    return cast(x->dtype, (widen(read(x, at)) * read(factor, c)) + read(shift, c));
  });
}

}  // namespace plait::ops
