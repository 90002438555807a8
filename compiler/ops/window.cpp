// Convolution and pooling. Padding is a condition on the read, so no padded tensor ever exists:
//
//   conv2d[n, o, y, x] = sum over (ky, kx, c) of
//       (if inside then x[n, c, y + ky - 1, x + kx - 1] else 0) * w[o, c, ky, kx]
#include "window.h"

namespace plait::ops {
namespace {

void check_channels(const Window& window, const Tensor& x, const Tensor& weights,
                    const Tensor& bias, int64_t groups) {
  const std::string& op = window.op();
  const int64_t channels = x->shape[window.channel_axis()];
  const int64_t filters = weights->shape[0];
  check_at_least(op, "groups", groups, 1);
  if (channels % groups != 0 || filters % groups != 0) {
    fail(ErrorKind::Value,
         "{}: received {} groups, expected a divisor of the {} input and {} output channels", op,
         groups, channels, filters);
  }
  if (weights->shape[window.channel_axis()] != channels / groups) {
    fail(ErrorKind::Value,
         "{}: received weights of shape {}, expected {} channels on axis {} for an input of shape "
         "{} and groups={}",
         op, to_string(weights->shape), channels / groups, window.channel_axis(),
         to_string(x->shape), groups);
  }
  if (bias && bias->shape != Shape{filters}) {
    fail(ErrorKind::Value, "{}: received a bias of shape {}, expected {}", op,
         to_string(bias->shape), to_string(Shape{filters}));
  }
}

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

Tensor conv(const Tensor& x, const Tensor& weights, const Tensor& bias,
            const ConvOptions& options) {
  const Window window("conv", x, options.slides, options.layout);
  window.check_rank("weights", weights);
  check_same_dtype(window.op(), x->dtype, weights->dtype);
  if (bias) check_same_dtype(window.op(), x->dtype, bias->dtype);
  check_domain(window.op(), x->dtype, Domain::Numbers);
  check_channels(window, x, weights, bias, options.groups);

  const size_t channel_axis = window.channel_axis();
  const Shape kernel = window.spatial(weights->shape);
  Shape shape = window.result_shape(kernel, false);
  shape[channel_axis] = weights->shape[0];

  const std::vector<Var> taps = make_axes(kernel, "k");
  const Var channel("c", weights->shape[channel_axis]);
  std::vector<Var> reduced = taps;
  reduced.push_back(channel);

  Tag tag = window.tag(kernel);
  tag.attributes["groups"] = {options.groups};
  const DType type = arithmetic_type(x->dtype);
  const Tensor sums = define(tag, shape, type, [&](const Indices& at) {
    const Index& filter = at[channel_axis];
    const Index group = floor_div(filter, weights->shape[0] / options.groups);
    Indices source = window.source(at, taps);
    source[channel_axis] = (group * channel.extent()) + channel;

    Indices weight = as_indices(taps);
    weight.insert(weight.begin(), filter);
    weight.insert(weight.begin() + static_cast<ptrdiff_t>(channel_axis), channel);
    return reduce(Op::Add, reduced,
                  read_or(x, source, literal(type, 0)) * widen(read(weights, weight)));
  });
  if (!bias) return cast(sums, x->dtype);
  return define({"bias_add"}, shape, [&](const Indices& at) {
    return cast(x->dtype, read(sums, at) + widen(read(bias, {at[channel_axis]})));
  });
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
