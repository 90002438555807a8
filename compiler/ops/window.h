// The geometry that convolution and pooling share, in floats and in fixed point.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "plait/ops/nn.h"
#include "support.h"

namespace plait::ops {

/// A window sliding over the spatial axes of a tensor.
class Window {
 public:
  /// The operator is named for its number of spatial axes: "conv" becomes "conv2d".
  Window(std::string_view family, const Tensor& x, const std::vector<Slide>& slides, Layout layout)
      : op_(fmt::format("{}{}d", family, slides.size())), x_(x), slides_(slides), layout_(layout) {
    check_rank("an input", x);
  }

  /// Of a convolution. `bias` may be null.
  void check_operands(const Tensor& weights, const Tensor& bias) const {
    check_rank("weights", weights);
    check_same_dtype(op_, x_->dtype, weights->dtype);
    if (bias) check_same_dtype(op_, x_->dtype, bias->dtype);
    check_domain(op_, x_->dtype, Domain::Numbers);
  }

  void check_bias(const Tensor& bias, int64_t filters) const {
    if (!bias || bias->dims == Dims{filters}) return;
    fail(ErrorKind::Value, "{}: received a bias of shape {}, expected {}", op_,
         to_string(bias->dims), to_string(Shape{filters}));
  }

  /// A lone spatial axis is computed as the second of two, since accelerators and runtimes take
  /// only images. These add that first axis to an operand, and take it from a result.
  bool is_line() const { return slides_.size() == 1; }
  Tensor as_image(const Tensor& line) const { return expand_dims(line, {row_axis()}); }
  Tensor as_line(const Tensor& image) const { return squeeze(image, std::vector{row_axis()}); }
  template <class Options>
  static Options for_image(Options options) {
    options.slides.insert(options.slides.begin(), Slide{});
    if constexpr (requires { options.kernel; }) options.kernel.insert(options.kernel.begin(), 1);
    return options;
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
  Dims result_shape(const Shape& kernel, bool ceil_mode) const {
    if (kernel.size() != slides_.size()) {
      fail(ErrorKind::Value, "{}: received a kernel of shape {}, expected {} axes", op_,
           to_string(kernel), slides_.size());
    }
    Dims shape = x_->dims;
    for (size_t d = 0; d < slides_.size(); ++d) {
      Index& extent = shape[spatial_axis(d)];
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
      conditions.push_back(below(positions[d], x_->dims[spatial_axis(d)] + margin.after));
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
  void check_rank(std::string_view what, const Tensor& tensor) const {
    ops::check_rank(op_, what, tensor, slides_.size() + 2);
  }

  int64_t row_axis() const { return static_cast<int64_t>(spatial_axis(0)); }
  size_t spatial_axis(size_t d) const { return d + (layout_ == Layout::ChannelsFirst ? 2 : 1); }

  Indices tap_positions(Indices window, const std::vector<Var>& taps) const {
    for (size_t d = 0; d < slides_.size(); ++d) {
      const Slide& slide = slides_[d];
      window[d] =
          (window[d] * slide.stride) + (Index(taps[d]) * slide.dilation) - slide.padding.before;
    }
    return window;
  }

  /// A run requires that it is not negative, as it does of any length.
  static Index free_window_count(const Index& extent, int64_t kernel, const Slide& slide,
                                 bool ceil_mode) {
    const Index input_end = extent + slide.padding.before;
    const Index room = input_end + slide.padding.after - 1 - (Index(kernel - 1) * slide.dilation);
    if (!ceil_mode) return floor_div(room, slide.stride) + 1;
    // These differ by a constant, so no minimum is left for the passes to split.
    return ceil_div(min(room + slide.stride, input_end), slide.stride);
  }

  Index window_count(const Index& extent, int64_t kernel, const Slide& slide,
                     bool ceil_mode) const {
    check_at_least(op_, "a kernel extent of", kernel, 1);
    check_at_least(op_, "stride", slide.stride, 1);
    check_at_least(op_, "dilation", slide.dilation, 1);
    check_at_least(op_, "padding", std::min(slide.padding.before, slide.padding.after), 0);

    if (extent.has_sizes()) return free_window_count(extent, kernel, slide, ceil_mode);
    const int64_t input_end = add_extents(op_, extent, slide.padding.before).constant();
    const int64_t padded = add_extents(op_, input_end, slide.padding.after).constant();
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
           op_, kernel, slide.dilation, padded, to_string(x_->dims));
    }
    return count;
  }

  std::string op_;
  Tensor x_;
  std::vector<Slide> slides_;
  Layout layout_;
};

/// For the element `at` of a pool's `sums`, how many taps its window counts, in their type.
std::function<Expr(const Indices& at)> tap_counts(const Window& window, const Tensor& sums,
                                                  const Shape& kernel, bool count_padding);

}  // namespace plait::ops
