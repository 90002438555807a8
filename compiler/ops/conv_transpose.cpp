// The results that are a stride apart, which make up a phase, use the same taps. Each phase is thus
// an ordinary convolution, and no product has an inserted zero. For 3 taps at a stride of 2:
//
//   y[2*q]     = x[q - 1] * w[2] + x[q] * w[0]
//   y[2*q + 1] =                   x[q] * w[1]
//
// Phases that read the same window share one convolution, as its filters. A view interleaves them.
#include "plait/ops/conv_transpose.h"

#include <map>
#include <numeric>

#include "plait/ops/view.h"
#include "window.h"

namespace plait::ops {
namespace {

/// Neighbouring phases that read the same elements. Each one's taps follow those of the one before.
struct Run {
  int64_t phases = 1;
  int64_t taps = 0;
  int64_t first_tap = 0;
  int64_t lead = 0;  // For its result q, the first tap reads x[q + lead].
};

struct Axis {
  int64_t tap_step = 1;    // Between the taps of a phase.
  int64_t input_step = 1;  // Between the elements that those read.
  std::vector<Run> runs;
};

Index result_extent(const std::string& op, const Index& length, int64_t kernel,
                    const Slide& slide) {
  const int64_t input =
      std::min<int64_t>(length.range().max, length.is_constant() ? INT64_MAX : INT32_MAX);
  check_at_least(op, "an input extent of", input, 1);
  check_at_least(op, "a kernel extent of", kernel, 1);
  check_at_least(op, "stride", slide.stride, 1);
  check_at_least(op, "dilation", slide.dilation, 1);
  constexpr int64_t kLimit = INT32_MAX;  // So that no sum of two products overflows.
  for (const int64_t value :
       {input, kernel, slide.stride, slide.dilation, slide.padding.before, slide.padding.after}) {
    if (value >= -kLimit && value <= kLimit) continue;
    fail(ErrorKind::Value, "{}: received an extent, step or padding of {}, expected at most {}", op,
         value, kLimit);
  }
  const int64_t extent = ((input - 1) * slide.stride) + ((kernel - 1) * slide.dilation) + 1 -
                         slide.padding.before - slide.padding.after;
  check_at_least(op, "padding that leaves an extent of", extent, 1);
  return ((length - input) * slide.stride) + extent;
}

Axis split_into_phases(int64_t extent, int64_t kernel, const Slide& slide) {
  const int64_t common = std::gcd(slide.stride, slide.dilation);
  Axis axis{slide.stride / common, slide.dilation / common};
  const int64_t phases = std::min(slide.stride, extent);

  std::map<int64_t, Run> by_phase;
  for (int64_t tap = 0; tap < std::min(kernel, axis.tap_step); ++tap) {
    const int64_t target = (tap * slide.dilation) - slide.padding.before;
    by_phase[floor_mod(target, slide.stride)] = {1, ceil_div(kernel - tap, axis.tap_step), tap,
                                                 -floor_div(target, slide.stride)};
  }
  int64_t next = 0;
  for (const auto& [phase, run] : by_phase) {
    if (phase >= phases) break;
    if (phase > next) axis.runs.push_back({phase - next});
    next = phase + 1;
    Run* last = axis.runs.empty() ? nullptr : &axis.runs.back();
    if (last != nullptr && last->taps == run.taps && last->lead == run.lead &&
        last->first_tap + last->phases == run.first_tap) {
      ++last->phases;
    } else {
      axis.runs.push_back(run);
    }
  }
  if (next < phases) axis.runs.push_back({phases - next});
  return axis;
}

/// Builds tensors that have an axis of phases for each spatial axis, and then the result's axes.
struct Phases {
  /// Every phase that is in the `chosen` runs along the first axes.
  Tensor join(const std::vector<Run>& chosen) const {
    if (chosen.size() == axes.size()) return convolve(chosen);
    std::vector<Tensor> parts;
    for (const Run& run : axes[chosen.size()].runs) {
      std::vector<Run> longer = chosen;
      longer.push_back(run);
      parts.push_back(join(longer));
    }
    return parts.size() == 1 ? parts[0] : concatenate(parts, std::ssize(chosen));
  }

  Tensor convolve(const std::vector<Run>& runs) const {
    Dims shape = counts(runs);
    shape.insert(shape.end(), phase_shape.begin(), phase_shape.end());
    const auto rank = std::ssize(axes);
    if (std::ranges::count(runs, 0, &Run::taps) > 0) {
      return define(tag, shape, x->dtype, [&](const Indices& at) {
        return bias ? read(bias, {at[rank + channel_axis]}) : literal(x->dtype, 0);
      });
    }

    ConvOptions plain{{}, options.groups, options.layout};
    Shape skipped;
    for (size_t d = 0; d < axes.size(); ++d) {
      const int64_t before = ((runs[d].taps - 1) * axes[d].input_step) - runs[d].lead;
      const int64_t after =
          fixed(phase_shape[first_spatial + d] + runs[d].lead - x->dims[first_spatial + d]);
      plain.slides.push_back(
          {1, axes[d].input_step, {std::max<int64_t>(before, 0), std::max<int64_t>(after, 0)}});
      skipped.push_back(std::max<int64_t>(-before, 0));
    }
    const Tensor sums = conv(x, filters(runs), bias ? biases(runs) : nullptr, plain);
    return view(tag, sums, shape, [&](const Indices& at) {
      Indices source(at.begin() + rank, at.end());
      const Index channel = source[channel_axis];
      Indices filter(at.begin(), at.begin() + rank);
      filter.insert(filter.begin(), floor_div(channel, group_size()));
      filter.push_back(floor_mod(channel, group_size()));
      source[channel_axis] = flatten(filter, filter_shape(runs));
      for (size_t d = 0; d < axes.size(); ++d) {
        source[first_spatial + d] = source[first_spatial + d] + skipped[d];
      }
      return source;
    });
  }

  Tensor filters(const std::vector<Run>& runs) const {
    const Shape parts = filter_shape(runs);
    Shape shape = fixed_shape(weights);
    shape[0] = element_count(parts);
    shape[channel_axis] = fixed_shape(weights)[0] / options.groups;
    for (size_t d = 0; d < axes.size(); ++d) shape[first_spatial + d] = runs[d].taps;
    return view({tag.op + ".filters"}, weights, shape, [&](Indices at) {
      const Indices filter = unflatten(at[0], parts);
      at[0] = (filter.front() * shape[channel_axis]) + at[channel_axis];
      at[channel_axis] = filter.back();
      for (size_t d = 0; d < axes.size(); ++d) {
        Index& tap = at[first_spatial + d];
        tap = (((runs[d].taps - 1) - tap) * axes[d].tap_step) + runs[d].first_tap + filter[d + 1];
      }
      return at;
    });
  }

  Tensor biases(const std::vector<Run>& runs) const {
    const Shape parts = filter_shape(runs);
    return view({tag.op + ".biases"}, bias, {element_count(parts)}, [&](const Indices& at) {
      const Indices filter = unflatten(at[0], parts);
      return Indices{(filter.front() * group_size()) + filter.back()};
    });
  }

  static Shape counts(const std::vector<Run>& runs) {
    Shape shape;
    for (const Run& run : runs) shape.push_back(run.phases);
    return shape;
  }

  /// The filters are in order of group, then phase, then output channel.
  Shape filter_shape(const std::vector<Run>& runs) const {
    Shape shape = counts(runs);
    shape.insert(shape.begin(), options.groups);
    shape.push_back(group_size());
    return shape;
  }

  int64_t group_size() const { return fixed_shape(weights)[channel_axis]; }

  Tensor x, weights, bias;
  ConvOptions options;
  Tag tag;
  size_t channel_axis = 0;
  size_t first_spatial = 0;
  std::vector<Axis> axes;
  Dims phase_shape;
};

/// The number of output channels.
int64_t check_channels(const Window& window, const Tensor& x, const Tensor& weights,
                       const Tensor& bias, int64_t groups) {
  const std::string& op = window.op();
  const int64_t channels = fixed(x->dims[window.channel_axis()]);
  check_at_least(op, "groups", groups, 1);
  if (groups > std::max<int64_t>(channels, 1) || channels % groups != 0) {
    fail(ErrorKind::Value, "{}: received {} groups, expected a divisor of the {} input channels",
         op, groups, channels);
  }
  if (fixed_shape(weights)[0] != channels) {
    fail(
        ErrorKind::Value,
        "{}: received weights of shape {}, expected {} channels on axis 0 for an input of shape {}",
        op, to_string(fixed_shape(weights)), channels, to_string(x->dims));
  }
  const int64_t filters = fixed_shape(weights)[window.channel_axis()] * groups;
  window.check_bias(bias, filters);
  return filters;
}

}  // namespace

Tensor conv_transpose(const Tensor& x, const Tensor& weights, const Tensor& bias,
                      const ConvOptions& options) {
  const Window window("conv_transpose", x, options.slides, options.layout);
  window.check_operands(weights, bias);
  Dims shape = x->dims;
  shape[window.channel_axis()] = check_channels(window, x, weights, bias, options.groups);

  const Shape kernel = window.spatial(fixed_shape(weights));
  const size_t first = options.layout == Layout::ChannelsFirst ? 2 : 1;
  Phases phases{x,     weights, bias, options, window.tag(kernel), window.channel_axis(),
                first, {},      shape};
  for (size_t d = 0; d < kernel.size(); ++d) {
    const Slide& slide = options.slides[d];
    shape[first + d] = result_extent(window.op(), x->dims[first + d], kernel[d], slide);
    phases.phase_shape[first + d] = ceil_div(shape[first + d], slide.stride);
    phases.axes.push_back(split_into_phases(shape[first + d].range().max, kernel[d], slide));
  }
  check_shape(window.op(), shape);
  if (window.is_line()) {
    return window.as_line(conv_transpose(window.as_image(x), window.as_image(weights), bias,
                                         Window::for_image(options)));
  }
  return view(phases.tag, phases.join({}), shape, [&](Indices at) {
    Indices source;
    for (size_t d = 0; d < kernel.size(); ++d) {
      source.push_back(floor_mod(at[first + d], options.slides[d].stride));
      at[first + d] = floor_div(at[first + d], options.slides[d].stride);
    }
    source.insert(source.end(), at.begin(), at.end());
    return source;
  });
}

}  // namespace plait::ops
