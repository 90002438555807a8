#include "plait/ops/sampling.h"

#include "taps.h"
#include "window.h"

namespace plait::ops {

Tensor grid_sample(const Tensor& x, const Tensor& grid, const SampleOptions& options) {
  const char* op = "grid_sample";
  check_least_rank(op, "an input", x, 3);
  check_rank(op, "a grid", grid, rank_of(x));
  check_domain(op, grid->dtype, Domain::Floats);
  if (options.interpolation != Interpolation::Nearest) check_domain(op, x->dtype, Domain::Floats);
  const int64_t rank = std::ssize(x->dims) - 2;
  const Dims points = entries(grid->dims, 1, 1);
  const Tensor places =
      widen(with_dims(op, "a grid", grid, joined(Dims{x->dims[0]}, points, Dims{rank})));

  const Tensor image = widen(x);
  std::vector<Taps> axes;
  for (int64_t d = 0; d < rank; ++d) {
    const int64_t extent = fixed(x->dims[d + 2]);
    const Tensor along = add(slice_along(places, -1, rank - 1 - d), 1);
    const Tensor at = options.aligns_corners ? multiply(divide(along, 2), extent - 1)
                                             : divide(subtract(multiply(along, extent), 1), 2);
    const Taps taps = taps_at(at, extent, options);
    axes.push_back({taps.positions, as_type(taps.weights, image->dtype)});
  }
  return define({op}, joined(entries(x->dims, 0, rank), points), x->dtype, [&](const Indices& at) {
    const std::vector<Indices> point(rank, joined(Indices{at[0]}, entries(at, 2)));
    return cast(x->dtype, sample(image, {at[0], at[1]}, axes, point));
  });
}

Tensor affine_grid(const Tensor& matrices, const Shape& extents, bool aligns_corners) {
  const char* op = "affine_grid";
  check_rank(op, "matrices", matrices, 3);
  check_domain(op, matrices->dtype, Domain::Floats);
  const auto rank = std::ssize(extents);
  const Shape batch{fixed_shape(matrices)[0]}, matrix{rank, rank + 1};
  check_has_shape(op, "matrices", matrices, joined(batch, matrix));
  check_shape(op, joined(batch, extents, Shape{rank}));
  const Tensor columns = reshape(widen(matrices), joined(batch, Shape(rank, 1), matrix));
  Tensor grid = slice_along(columns, -1, rank);
  for (int64_t d = 0; d < rank; ++d) {
    check_at_least(op, "an extent of", extents[d], 1);
    const auto count = static_cast<double>(extents[d]);
    const double edge = aligns_corners ? 1 : 1 - (1 / count);
    const double step = count > 1 ? 2 * edge / (count - 1) : 0;
    const Tensor at =
        define({op}, joined(Shape{extents[d]}, Shape(rank - d, 1)), [&](const Indices& i) {
          return cast(grid->dtype, affine(cast(DType::Float64, index_value(i[0])), step, -edge));
        });
    grid = grid + (slice_along(columns, -1, rank - 1 - d) * at);
  }
  return as_type(grid, matrices->dtype);
}

/// Samples the taps of every window, and multiplies them by the weights.
Tensor deform_conv(const Tensor& x, const Tensor& weights, const Tensor& offsets,
                   const Tensor& bias, const Tensor& mask, const ConvOptions& options,
                   int64_t offset_groups) {
  const Window window("deform_conv", x, options.slides, Layout::ChannelsFirst);
  const std::string& op = window.op();
  window.check_operands(weights, bias);
  check_domain(op, x->dtype, Domain::Floats);
  const Shape kernel = window.spatial(fixed_shape(weights));
  const Shape counts = window.spatial(window.result_shape(kernel, false).room());
  const int64_t batch = fixed_shape(x)[0], channels = fixed_shape(x)[1],
                filters = fixed_shape(weights)[0];
  const int64_t rank = std::ssize(kernel), size = element_count(kernel), groups = options.groups;
  const int64_t per_set = part_size(op, channels, "channels", offset_groups, "groups of offsets");
  const int64_t per_group = part_size(op, channels, "channels", groups, "groups");
  check_has_shape(op, "weights", weights, joined(Shape{filters, per_group}, kernel));
  const int64_t taps = element_count({offset_groups, size});
  check_has_shape(op, "offsets", offsets, joined(Shape{batch, taps * rank}, counts));
  window.check_bias(bias, filters);

  const Shape points = joined(Shape{batch, offset_groups, size}, counts);
  const Tensor shifts =
      reshape(widen(offsets), joined(Shape{batch, offset_groups, size, rank}, counts));
  std::vector<Taps> axes;
  for (int64_t d = 0; d < rank; ++d) {
    const Slide& slide = options.slides[d];
    const Tensor unmoved = define({op}, entries(points, 2), [&](const Indices& at) {
      const Index tap = unflatten(at[0], kernel)[d];
      return cast(shifts->dtype, index_value((at[d + 1] * slide.stride) + (tap * slide.dilation) -
                                             slide.padding.before));
    });
    axes.push_back(taps_at(slice_along(shifts, 3, d) + unmoved, fixed_shape(x)[d + 2], {}));
  }
  if (mask) {
    check_has_shape(op, "a mask", mask, joined(Shape{batch, taps}, counts));
    axes[0].weights = axes[0].weights * reshape(widen(mask), points);
  }

  const Tensor image = widen(x);
  const Tensor columns =
      define({op + ".columns"}, joined(Shape{batch, channels, size}, counts), image->dtype,
             [&](const Indices& at) {
               Indices point = at;
               point[1] = floor_div(at[1], per_set);
               return sample(image, {at[0], at[1]}, axes, std::vector(rank, point));
             });
  const Tensor rows = reshape(
      weights, {groups, part_size(op, filters, "filters", groups, "groups"), per_group * size});
  const Tensor products = widening_matmul(
      rows, reshape(columns, {batch, groups, per_group * size, element_count(counts)}));
  const Tensor y = reshape(products, joined(Shape{batch, filters}, counts));
  return as_type(bias ? y + reshape(widen(bias), joined(Shape{filters}, Shape(rank, 1))) : y,
                 x->dtype);
}

}  // namespace plait::ops
