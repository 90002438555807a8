// The quantized operators that sum: each is a tensor of sums, and a tensor that narrows them.
#include <algorithm>
#include <bit>
#include <utility>

#include "quantized_rescale.h"
#include "window.h"

namespace plait::ops::quantized {
namespace {

Array copy_of(const Array& array) {
  Array copy = Array::allocate(array.dtype, array.shape);
  std::copy_n(array.data.get(), array.bytes(), copy.data.get());
  return copy;
}

Array in_words(const Array& array) {
  Array words = Array::allocate(DType::Int32, array.shape);
  for (int64_t i = 0; i < array.size(); ++i) words.set(i, cast(DType::Int32, array.get(i)));
  return words;
}

constexpr int64_t kHugeBias = int64_t{1} << 60;

/// A layer's constants, with the range of each channel's sum worked out from them.
class Layer {
 public:
  /// The weights' output channels lie along `axis`, which is their first or their last.
  Layer(std::string_view op, const Operand& x, const Filters& filters, size_t axis,
        const Result& result)
      : x_(x),
        result_(result),
        channels_(filters.weights.shape[axis]),
        is_last_(axis > 0),
        rounds_once_(filters.bias.dtype == DType::Int64) {
    check(op, filters);
    const Array weights = copy_of(filters.weights);
    const Array bias = copy_of(filters.bias);
    const Interval input = centred_range(op, x);
    bool has_wide_bias = false;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const double real = filters.multipliers[scalings_.size() % filters.multipliers.size()];
      scalings_.push_back({Multiplier::nearest(op, real), sum_range(filters, channel, input)});
      Interval& range = scalings_.back().range;
      if (rounds_once_ && !fits_int32(range)) sum_type_ = DType::Int64;
      // Any more is as far outside an int32.
      const int64_t offset = std::clamp(bias.get(channel).as_int(), -kHugeBias, kHugeBias);
      range = {range.min + offset, range.max + offset};
      if (rounds_once_) {
        has_wide_bias |= !fits_int32(range) || !fits_int32({offset, offset});
      } else if (filters.multipliers.size() > 1) {
        settle_if_constant(weights, bias, channel);
      }
    }
    if (filters.multipliers.size() == 1) merge_scalings();
    weights_ = constant("weights", weights);
    bias_ = constant("bias", has_wide_bias || sum_type_ == DType::Int64 ? bias : in_words(bias));
  }

  DType sum_type() const { return sum_type_; }

  /// One term of a sum. It is 0 unless `inside` holds.
  Expr term(const Conditions& inside, const Indices& source, const Indices& weight) const {
    const Expr x = if_then_else(inside, centred(read(x_.values, source), x_.zero_point), int32(0));
    return cast(sum_type_, x) * cast(sum_type_, read(weights_, weight));
  }

  Tensor finish(const Tensor& sums) const {
    if (rounds_once_) {
      return define(with_range({"rescale"}, result_), sums->dims, [&](const Indices& at) {
        const Expr biased = cast(bias_->dtype, read(sums, at)) + read(bias_, {at.back()});
        return saturate(rescale_wide(biased, scalings_, at.back(), result_), result_);
      });
    }
    const Tag tag = requantization_tag(scalings_, sums->dims.size() - 1, result_);
    return define(tag, sums->dims, [&](const Indices& at) {
      const Expr biased = read(sums, at) + read(bias_, {at.back()});
      return saturate(rescale(biased, scalings_, at.back(), result_), result_);
    });
  }

 private:
  void check(std::string_view op, const Filters& filters) const {
    check_at_least(op, "a weight count of", filters.weights.size(), 1);
    const bool is_wide = filters.bias.dtype == DType::Int64 && x_.values->dtype == DType::Int16;
    if ((filters.bias.dtype != DType::Int32 && !is_wide) ||
        filters.bias.shape != Shape{channels_}) {
      fail(ErrorKind::Value, "{}: received a bias of {} and shape {}, expected int32 and {}", op,
           name_of(filters.bias.dtype), to_string(filters.bias.shape), to_string(Shape{channels_}));
    }
    const int64_t count = std::ssize(filters.multipliers);
    if (count != 1 && count != channels_) {
      fail(ErrorKind::Value, "{}: received {} scales, expected 1 or {}", op, count, channels_);
    }
  }

  template <class Visitor>
  void for_each_position(const Array& weights, int64_t channel, Visitor visit) const {
    const int64_t taps = weights.size() / channels_;
    for (int64_t tap = 0; tap < taps; ++tap) {
      visit(is_last_ ? (tap * channels_) + channel : (channel * taps) + tap);
    }
  }

  /// `input` includes 0, so this covers windows that overhang too.
  Interval sum_range(const Filters& filters, int64_t channel, Interval input) const {
    Interval range;
    for_each_position(filters.weights, channel, [&](int64_t position) {
      const int64_t weight = filters.weights.get(position).as_int();
      range.min += std::min(weight * input.min, weight * input.max);
      range.max += std::max(weight * input.min, weight * input.max);
    });
    return range;
  }

  /// A dead channel tends to have a huge bias or shift, which would force wider arithmetic on its
  /// whole layer. It gets a mild multiplier, no weights, and a bias that gives the same value.
  void settle_if_constant(const Array& weights, const Array& bias, int64_t channel) {
    Scaling& scaling = scalings_.back();
    const auto output = [&](int64_t sum) {
      const int64_t value = scaling.multiplier.times(sum) + result_.zero_point;
      return std::min(std::max(value, result_.range.min), result_.range.max) - result_.zero_point;
    };
    const bool is_monotonic =
        scaling.multiplier.fraction == 0 || scaling.multiplier.has_room_for(scaling.range);
    if (!is_monotonic || output(scaling.range.min) != output(scaling.range.max)) return;

    const int64_t sum = 4 * output(scaling.range.min);
    scaling = {Multiplier::nearest("", 0.25), {sum, sum}};
    bias.set(channel, Scalar::from_int(DType::Int32, sum));
    const Scalar zero = Scalar::from_int(weights.dtype, 0);
    for_each_position(weights, channel, [&](int64_t position) { weights.set(position, zero); });
  }

  void merge_scalings() {
    Interval& all = scalings_.front().range;
    for (const Scaling& scaling : scalings_) {
      all = {std::min(all.min, scaling.range.min), std::max(all.max, scaling.range.max)};
    }
    scalings_.resize(1);
  }

  Operand x_;
  Result result_;
  int64_t channels_;
  bool is_last_;
  bool rounds_once_;
  DType sum_type_ = DType::Int32;
  std::vector<Scaling> scalings_;
  Tensor weights_, bias_;
};

/// Refuses weights that `fit` does not hold for, or that have the wrong rank.
void check_weights(std::string_view op, const Operand& x, const Filters& filters, size_t rank,
                   std::string_view expected, bool (*fit)(const Shape& weights, int64_t channels)) {
  const Shape& weights = filters.weights.shape;
  const Dims& input = x.values->dims;
  const bool has_rank = weights.size() == rank && input.size() == rank;
  if (has_rank && weights.back() > 0 && fixed(input.back()) > 0 &&
      fit(weights, fixed(input.back())))
    return;
  fail(ErrorKind::Value, "{}: received weights of shape {} for an input of shape {}, expected {}",
       op, to_string(weights), to_string(input), expected);
}

}  // namespace

Tensor conv(const Operand& x, const Filters& filters, const std::vector<Slide>& slides,
            const Result& result) {
  const Window window("conv", x.values, slides, Layout::ChannelsLast);
  check_weights(window.op(), x, filters, 4, "OHWI and NHWC", [](const Shape& w, int64_t channels) {
    return channels % w[3] == 0 && w[0] % (channels / w[3]) == 0;
  });
  const Layer layer(window.op(), x, filters, 0, result);
  const Shape& weights = filters.weights.shape;
  const Shape kernel = window.spatial(weights);
  Dims shape = window.result_shape(kernel, false);
  const int64_t groups = fixed(std::exchange(shape[3], weights[0])) / weights[3];

  const std::vector<Var> taps = make_axes(kernel, "k");
  const Var channel("c", weights[3]);
  Tag tag = window.tag(kernel);
  tag.attributes["groups"] = {groups};
  return layer.finish(define(tag, shape, layer.sum_type(), [&](const Indices& at) {
    Indices source = window.source(at, taps);
    source[3] = (floor_div(at[3], weights[0] / groups) * weights[3]) + channel;
    const Conditions inside = window.covers(window.spatial(at), taps, false);
    return reduce(Op::Add, {taps[0], taps[1], channel},
                  layer.term(inside, source, {at[3], taps[0], taps[1], channel}));
  }));
}

Tensor depthwise_conv(const Operand& x, const Filters& filters, const std::vector<Slide>& slides,
                      const Result& result) {
  const Window window("conv", x.values, slides, Layout::ChannelsLast);
  check_weights(window.op(), x, filters, 4, "1HWO and NHWC, with O a multiple of C",
                [](const Shape& w, int64_t channels) { return w[0] == 1 && w[3] % channels == 0; });
  const Layer layer(window.op(), x, filters, 3, result);
  const Shape kernel = window.spatial(filters.weights.shape);
  Dims shape = window.result_shape(kernel, false);
  const int64_t groups = fixed(std::exchange(shape[3], filters.weights.shape[3]));

  const std::vector<Var> taps = make_axes(kernel, "k");
  Tag tag = window.tag(kernel);
  tag.attributes["groups"] = {groups};
  return layer.finish(define(tag, shape, layer.sum_type(), [&](const Indices& at) {
    Indices source = window.source(at, taps);
    source[3] = floor_div(at[3], filters.weights.shape[3] / groups);
    const Conditions inside = window.covers(window.spatial(at), taps, false);
    return reduce(Op::Add, taps, layer.term(inside, source, {0, taps[0], taps[1], at[3]}));
  }));
}

Tensor fully_connected(const Operand& x, const Filters& filters, const Result& result) {
  const Tag tag{"matmul"};
  check_weights(tag.op, x, filters, 2, "two matrices with as many columns",
                [](const Shape& w, int64_t channels) { return w[1] == channels; });
  const Layer layer(tag.op, x, filters, 0, result);
  const Var k("k", filters.weights.shape[1]);
  const Dims shape{x.values->dims[0], filters.weights.shape[0]};
  return layer.finish(define(tag, shape, layer.sum_type(), [&](const Indices& at) {
    return reduce(Op::Add, {k}, layer.term({}, {at[0], k}, {at[1], k}));
  }));
}

Tensor avg_pool(const Tensor& x, const Shape& kernel, const std::vector<Slide>& slides,
                const Result& result) {
  const Window window("avg_pool", x, slides, Layout::ChannelsLast);
  const Dims shape = window.result_shape(kernel, false);
  const std::vector<Var> taps = make_axes(kernel, "k");
  const Tensor sums = define(window.tag(kernel), shape, DType::Int32, [&](const Indices& at) {
    return reduce(Op::Add, taps, read_or(x, window.source(at, taps), int32(0)));
  });
  const auto count = tap_counts(window, sums, kernel, false);
  return define(with_range(sums->tag, result), shape, [&](const Indices& at) {
    const Expr sum = read(sums, at);
    const Expr half = right_shift(count(at), int32(1));
    return saturate((sum + select(less(sum, int32(0)), -half, half)) / count(at), result);
  });
}

Tensor mean(const Operand& x, const Axes& axes, bool keepdims, double multiplier,
            const Result& result) {
  const char* op = "mean";
  const Dims& shape = x.values->dims;
  const std::vector<bool> mask = axis_mask(op, axes, shape.size());
  const auto count = fixed(reduced_count(shape, mask));
  check_at_least(op, "an element count of", count, 1);
  const Interval input = centred_range(op, x);

  // The division joins the multiplier, truncated, as far as the exponent has room.
  Multiplier scaled = Multiplier::nearest(op, multiplier);
  const int whole_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(count))) - 1;
  const int shift = std::min({whole_bits, 32, 31 + scaled.exponent});
  scaled = {(scaled.fraction << shift) / count, scaled.exponent - shift};
  const Scaling scaling{scaled, {input.min * count, input.max * count}};

  const Tag tag{op, {{"axes", axes_in(mask)}, {"keepdims", {keepdims ? 1 : 0}}}};
  const Tensor sums = reduction(tag, Op::Add, shape, mask, keepdims, [&](const Indices& at) {
    return cast(DType::Int32, read(x.values, at));
  });
  const Tag general = with_formula(tag, Formula::Mean, {-x.zero_point * count}, scaled, result);
  return define(general, sums->dims, [&](const Indices& at) {
    const Expr sum = plus(read(sums, at), -x.zero_point * count);
    return saturate(rescale(sum, {scaling}, 0, result), result);
  });
}

}  // namespace plait::ops::quantized
