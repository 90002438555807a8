// Padding is a condition on the read, so no padded tensor ever exists:
//
//   conv2d[n, o, y, x] = sum over (ky, kx, c) of
//       (if inside then x[n, c, y + ky - 1, x + kx - 1] else 0) * w[o, c, ky, kx]
#include "window.h"

namespace plait::ops {
namespace {

void check_channels(const Window& window, const Tensor& x, const Tensor& weights,
                    const Tensor& bias, int64_t groups) {
  const std::string& op = window.op();
  const int64_t channels = fixed(x->dims[window.channel_axis()]);
  const int64_t filters = fixed_shape(weights)[0];
  check_at_least(op, "groups", groups, 1);
  if (channels % groups != 0 || filters % groups != 0) {
    fail(ErrorKind::Value,
         "{}: received {} groups, expected a divisor of the {} input and {} output channels", op,
         groups, channels, filters);
  }
  if (fixed_shape(weights)[window.channel_axis()] != channels / groups) {
    fail(ErrorKind::Value,
         "{}: received weights of shape {}, expected {} channels on axis {} for an input of shape "
         "{} and groups={}",
         op, to_string(fixed_shape(weights)), channels / groups, window.channel_axis(),
         to_string(x->dims), groups);
  }
  window.check_bias(bias, filters);
}

}  // namespace

Tensor conv(const Tensor& x, const Tensor& weights, const Tensor& bias,
            const ConvOptions& options) {
  const Window window("conv", x, options.slides, options.layout);
  window.check_operands(weights, bias);
  check_channels(window, x, weights, bias, options.groups);

  const size_t channel_axis = window.channel_axis();
  const Shape kernel = window.spatial(fixed_shape(weights));
  Dims shape = window.result_shape(kernel, false);
  shape[channel_axis] = fixed_shape(weights)[0];
  if (window.is_line()) {
    return window.as_line(
        conv(window.as_image(x), window.as_image(weights), bias, Window::for_image(options)));
  }

  const std::vector<Var> taps = make_axes(kernel, "k");
  const Var channel("c", fixed_shape(weights)[channel_axis]);
  std::vector<Var> reduced = taps;
  reduced.push_back(channel);

  Tag tag = window.tag(kernel);
  tag.attributes["groups"] = {options.groups};
  const DType type = arithmetic_type(x->dtype);
  const Tensor sums = define(tag, shape, type, [&](const Indices& at) {
    const Index& filter = at[channel_axis];
    const Index group = floor_div(filter, fixed_shape(weights)[0] / options.groups);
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

}  // namespace plait::ops
