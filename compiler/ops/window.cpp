// Convolution and pooling. Padding is a condition on the read, so no padded tensor ever exists:
//
//   conv2d[n, o, y, x] = sum over (ky, kx, c) of
//       (if inside then x[n, c, y + ky - 1, x + kx - 1] else 0) * w[o, c, ky, kx]
#include "plait/ops/nn.h"
#include "support.h"

namespace plait::ops {
namespace {

/// A window sliding over the spatial axes of a tensor.
class Window {
 public:
  /// The operator is named for its number of spatial axes: "conv" becomes "conv2d".
  Window(std::string_view family, const Tensor& x, const std::vector<Slide>& slides, Layout layout)
      : op_(fmt::format("{}{}d", family, slides.size())), x_(x), slides_(slides), layout_(layout) {
    check_rank("an input", x);
  }

  void check_rank(std::string_view what, const Tensor& tensor) const {
    if (rank_of(tensor) == slides_.size() + 2) return;
    fail(ErrorKind::Value, "{}: received {} of shape {}, expected {} axes", op_, what,
         to_string(tensor->shape), slides_.size() + 2);
  }

  const std::string& op() const { return op_; }
  size_t channel_axis() const { return layout_ == Layout::ChannelsFirst ? 1 : slides_.size() + 1; }

  /// The entries of a shape or a subscript that belong to the spatial axes.
  template <class T>
  std::vector<T> spatial(const std::vector<T>& all) const {
    const auto first = all.begin() + static_cast<ptrdiff_t>(spatial_axis(0));
    return {first, first + std::ssize(slides_)};
  }

  /// The input's shape, with the number of windows along each spatial axis.
  Shape result_shape(const Shape& kernel, bool ceil_mode) const {
    if (kernel.size() != slides_.size()) {
      fail(ErrorKind::Value, "{}: received a kernel of shape {}, expected {} axes", op_,
           to_string(kernel), slides_.size());
    }
    Shape shape = x_->shape;
    for (size_t d = 0; d < slides_.size(); ++d) {
      int64_t& extent = shape[spatial_axis(d)];
      extent = window_count(extent, kernel[d], slides_[d], ceil_mode);
    }
    return shape;
  }

  /// The subscripts into the input of one tap of the window for the result's element `at`.
  Indices source(Indices at, const std::vector<Var>& taps) const {
    const Indices positions = tap_positions(spatial(at), taps);
    for (size_t d = 0; d < slides_.size(); ++d) at[spatial_axis(d)] = positions[d];
    return at;
  }

  /// That a tap lies in the input, or in the input and its padding.
  Conditions covers(const Indices& window, const std::vector<Var>& taps, bool padding) const {
    const Indices positions = tap_positions(window, taps);
    Conditions conditions;
    for (size_t d = 0; d < slides_.size(); ++d) {
      const Padding margin = padding ? slides_[d].padding : Padding{};
      conditions.push_back(positions[d] + margin.before);
      conditions.push_back(below(positions[d], x_->shape[spatial_axis(d)] + margin.after));
    }
    return conditions;
  }

  Tag tag(const Shape& kernel) const {
    Tag tag{op_, {{"kernel", kernel}, {"channel_axis", {static_cast<int64_t>(channel_axis())}}}};
    for (const Slide& slide : slides_) {
      tag.attributes["stride"].push_back(slide.stride);
      tag.attributes["dilation"].push_back(slide.dilation);
      tag.attributes["before"].push_back(slide.padding.before);
      tag.attributes["after"].push_back(slide.padding.after);
    }
    return tag;
  }

 private:
  size_t spatial_axis(size_t d) const { return d + (layout_ == Layout::ChannelsFirst ? 2 : 1); }

  Indices tap_positions(Indices window, const std::vector<Var>& taps) const {
    for (size_t d = 0; d < slides_.size(); ++d) {
      const Slide& slide = slides_[d];
      window[d] =
          (window[d] * slide.stride) + (Index(taps[d]) * slide.dilation) - slide.padding.before;
    }
    return window;
  }

  int64_t window_count(int64_t extent, int64_t kernel, const Slide& slide, bool ceil_mode) const {
    check_at_least(op_, "a kernel extent of", kernel, 1);
    check_at_least(op_, "stride", slide.stride, 1);
    check_at_least(op_, "dilation", slide.dilation, 1);
    check_at_least(op_, "padding", std::min(slide.padding.before, slide.padding.after), 0);

    const int64_t input_end = add_extents(op_, extent, slide.padding.before);
    const int64_t padded = add_extents(op_, input_end, slide.padding.after);
    int64_t reach = 0;
    int64_t count = 0;
    if (!__builtin_mul_overflow(kernel - 1, slide.dilation, &reach)) {
      const int64_t room = padded - 1 - reach;
      count = floor_div(room, slide.stride) + 1;
      if (ceil_mode) {
        count = std::min(ceil_div(room, slide.stride) + 1, ceil_div(input_end, slide.stride));
      }
    }
    if (count < 1) {
      fail(ErrorKind::Value,
           "{}: received a kernel of extent {} at dilation {}, expected it to fit the padded "
           "extent {} of shape {}",
           op_, kernel, slide.dilation, padded, to_string(x_->shape));
    }
    return count;
  }

  std::string op_;
  Tensor x_;
  std::vector<Slide> slides_;
  Layout layout_;
};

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

  const std::vector<Var> positions = make_axes(window.spatial(sums->shape));
  const std::vector<Var> taps = make_axes(options.kernel, "k");
  const Expr one = literal(sums->dtype, 1);
  const Expr counted = if_then_else(window.covers(as_indices(positions), taps, count_include_pad),
                                    one, literal(sums->dtype, 0));
  const Tensor counts =
      compute(tag.op + ".count", positions, reduce(Op::Add, taps, counted), sums->tag);
  const Expr whole = literal(sums->dtype, static_cast<double>(element_count(options.kernel)));
  return define(sums->tag, sums->shape, [&](const Indices& at) {
    const Expr count = counted == one ? whole : read(counts, window.spatial(at));
    return cast(x->dtype, read(sums, at) / count);
  });
}

}  // namespace plait::ops
