#include "window.h"

namespace plait::ops {
namespace {

/// The reduction of each window, in the arithmetic type of `x`. Padding changes nothing.
Tensor reduce_windows(const Window& window, const Tensor& x, const PoolOptions& options, Op reducer,
                      Tag tag) {
  const Shape shape = window.result_shape(options.kernel, options.ceil_mode);
  const std::vector<Var> taps = make_axes(options.kernel, "k");
  const Expr neutral = literal(identity_of(reducer, arithmetic_type(x->dtype)));
  tag.attributes["ceil_mode"] = {options.ceil_mode ? 1 : 0};
  return define(tag, shape, [&](const Indices& at) {
    return reduce(reducer, taps, read_or(x, window.source(at, taps), neutral));
  });
}

}  // namespace

std::function<Expr(const Indices& at)> tap_counts(const Window& window, const Tensor& sums,
                                                  const Shape& kernel, bool count_padding) {
  const std::vector<Var> positions = make_axes(window.spatial(sums->shape));
  const std::vector<Var> taps = make_axes(kernel, "k");
  const Expr one = literal(sums->dtype, 1);
  const Expr counted = if_then_else(window.covers(as_indices(positions), taps, count_padding), one,
                                    literal(sums->dtype, 0));
  const Tensor counts =
      compute(sums->tag.op + ".count", positions, reduce(Op::Add, taps, counted), sums->tag);
  const Expr whole = literal(sums->dtype, static_cast<double>(element_count(kernel)));
  return
      [=](const Indices& at) { return counted == one ? whole : read(counts, window.spatial(at)); };
}

Tensor max_pool(const Tensor& x, const PoolOptions& options) {
  const Window window("max_pool", x, options.slides, options.layout);
  return cast(reduce_windows(window, x, options, Op::Max, window.tag(options.kernel)), x->dtype);
}

Tensor avg_pool(const Tensor& x, const PoolOptions& options, bool count_include_pad) {
  const Window window("avg_pool", x, options.slides, options.layout);
  check_domain(window.op(), x->dtype, Domain::Floats);
  Tag tag = window.tag(options.kernel);
  tag.attributes["count_include_pad"] = {count_include_pad ? 1 : 0};
  const Tensor sums = reduce_windows(window, x, options, Op::Add, tag);
  const auto count = tap_counts(window, sums, options.kernel, count_include_pad);
  return define(sums->tag, sums->shape,
                [&](const Indices& at) { return cast(x->dtype, read(sums, at) / count(at)); });
}

}  // namespace plait::ops
