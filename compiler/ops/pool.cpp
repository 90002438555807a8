#include <ranges>
#include <utility>

#include "plait/ops/indexing.h"
#include "window.h"

namespace plait::ops {
namespace {

/// The reduction of each window, in the arithmetic type of `x`. Padding changes nothing.
Tensor reduce_windows(const Window& window, const Tensor& x, const PoolOptions& options, Op reducer,
                      Tag tag) {
  const Dims shape = window.result_shape(options.kernel, options.ceil_mode);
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
  const std::vector<Var> positions = make_axes(window.spatial(sums->dims));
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
  if (window.is_line()) {
    window.result_shape(options.kernel, options.ceil_mode);  // For errors in the caller's terms.
    return window.as_line(max_pool(window.as_image(x), Window::for_image(options)));
  }
  return cast(reduce_windows(window, x, options, Op::Max, window.tag(options.kernel)), x->dtype);
}

Tensor avg_pool(const Tensor& x, const PoolOptions& options, bool count_include_pad) {
  const Window window("avg_pool", x, options.slides, options.layout);
  check_domain(window.op(), x->dtype, Domain::Floats);
  if (window.is_line()) {
    window.result_shape(options.kernel, options.ceil_mode);
    return window.as_line(
        avg_pool(window.as_image(x), Window::for_image(options), count_include_pad));
  }
  Tag tag = window.tag(options.kernel);
  tag.attributes["count_include_pad"] = {count_include_pad ? 1 : 0};
  const Tensor sums = reduce_windows(window, x, options, Op::Add, tag);
  const auto count = tap_counts(window, sums, options.kernel, count_include_pad);
  return define(sums->tag, sums->dims,
                [&](const Indices& at) { return cast(x->dtype, read(sums, at) / count(at)); });
}

Tensor lp_pool(const Tensor& x, const PoolOptions& options, int64_t p) {
  const Window window("lp_pool", x, options.slides, options.layout);
  check_domain(window.op(), x->dtype, Domain::Floats);
  const auto total = [&](const Tensor& powers) {
    return reduce_windows(window, powers, options, Op::Add, window.tag(options.kernel));
  };
  return as_type(lp_norm(x, p, total), x->dtype);
}

Tensor max_pool_positions(const Tensor& x, const PoolOptions& options, bool is_column_major) {
  const Tensor peaks = max_pool(x, options);
  const Window window("max_pool", x, options.slides, options.layout);
  if (options.layout != Layout::ChannelsFirst) {
    fail(ErrorKind::Unsupported, "max_pool_positions: received NHWC, expected NCHW");
  }
  const Dims image = window.spatial(x->dims);
  const Index pixels = image.count();
  const std::vector<Var> taps = make_axes(options.kernel, "k");
  const Tag tag{"max_pool_positions"};
  const Tensor first = define(tag, peaks->dims, DType::Int64, [&](const Indices& at) {
    const Indices source = window.source(at, taps);
    const Expr value = read(x, source);
    const Expr found =
        select(logical_or(equal(value, read(peaks, at)), isnan(value)),
               index_value(flatten(window.spatial(source), image)), index_value(pixels));
    return reduce(
        Op::Min, taps,
        if_then_else(window.covers(window.spatial(at), taps, false), found, index_value(pixels)));
  });
  return define(tag, peaks->dims, DType::Int64, [&](const Indices& at) {
    Expr pixel = read(first, at);
    if (is_column_major) {
      Expr rest = std::exchange(pixel, index_value(0));
      for (const Index& extent : std::views::reverse(image)) {
        pixel = (pixel * index_value(extent)) + floor_mod(rest, index_value(extent));
        rest = floor_div(rest, index_value(extent));
      }
    }
    return index_value(((at[0] * x->dims[1]) + at[1]) * pixels) + pixel;
  });
}

Tensor max_unpool(const Tensor& x, const Tensor& positions, const Shape& shape) {
  check_has_shape("max_unpool", "positions", positions, x->dims);
  check_shape("max_unpool", shape);
  const Tensor zeros = broadcast_to(like(x, 0), {element_count(shape)});
  return reshape(
      scatter(zeros, reshape(positions, {fixed_size(x)}), reshape(x, {fixed_size(x)}), 0), shape);
}

/// Each pixel gathers from the windows that cover it.
Tensor col2im(const Tensor& columns, const Shape& image, const Shape& kernel,
              const std::vector<Slide>& slides) {
  const char* op = "col2im";
  check_rank(op, "columns", columns, 3);
  check_domain(op, columns->dtype, Domain::Numbers);
  const Shape leading{fixed_shape(columns)[0], part_size(op, fixed_shape(columns)[1], "rows",
                                                         element_count(kernel), "taps")};
  const Shape shape = joined(leading, image);
  const Window window(op, broadcast_to(like(columns, 0), shape), slides, Layout::ChannelsFirst);
  const Shape counts = window.spatial(window.result_shape(kernel, false).room());
  check_has_shape(op, "columns", columns, {leading[0], columns->dims[1], element_count(counts)});
  const Tensor windows = reshape(columns, joined(leading, kernel, counts));
  const std::vector<Var> taps = make_axes(kernel, "k");
  return define({op}, shape, columns->dtype, [&](const Indices& at) {
    Indices source = joined(Indices{at[0], at[1]}, as_indices(taps));
    Conditions covers;
    for (size_t d = 0; d < taps.size(); ++d) {
      const Index start = at[d + 2] + slides[d].padding.before - (taps[d] * slides[d].dilation);
      source.push_back(floor_div(start, slides[d].stride));
      covers.insert(covers.end(), {source.back(), below(source.back(), counts[d]),
                                   -floor_mod(start, slides[d].stride)});
    }
    const Expr term = widen(read(windows, source));
    return cast(columns->dtype, reduce(Op::Add, taps, if_then_else(covers, term, like(term, 0))));
  });
}

}  // namespace plait::ops
