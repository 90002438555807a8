#include "plait/ops/patterns.h"
#include "taps.h"

namespace plait::ops {
namespace {

constexpr const char* kOp = "roi_align";

Tensor counting(int64_t count, DType dtype) { return arange(int64_t{0}, count, int64_t{1}, dtype); }

/// How one axis of each region is cut. The tensors' axes are region, bin and sample.
struct Bins {
  /// Of the given samples, out of `count` that are evenly spaced in each bin.
  Taps taps(const Tensor& samples, const Tensor& count) const {
    const Tensor at = starts + (add(samples, 0.5) * size / count);
    const Taps inner = taps_at(clip(at, 0, extent - 1), extent, {.outside = Outside::Edge});
    const Tensor is_near = logical_and(logical_and(greater_equal(at, -1), less_equal(at, extent)),
                                       less(samples, count));
    return {where(is_near, inner.positions, like(inner.positions, -1)), inner.weights};
  }

  /// Each pixel's share of each bin's mean, where a bin has a sample for each pixel that it spans.
  /// Samples are then over half a pixel apart, which bounds how many can lie in the image.
  Tensor shares() const {
    const Tensor count = maximum(ceil(size), 0);
    const Tensor skipped = floor(subtract((like(starts, -1) - starts) * count / size, 0.5));
    const Tensor first = where(greater(count, 1), maximum(skipped, 0), like(count, 0));
    const Taps all = taps(first + counting((2 * extent) + 5, count->dtype), count);
    const Tensor hits = equal(expand_dims(all.positions, {-1}), counting(extent, DType::Int32));
    return sum(where(hits, expand_dims(all.weights / count, {-1}), like(count, 0)),
               std::vector<int64_t>{0, 3});
  }

  Tensor starts, size;
  int64_t extent;
};

Bins bins_of(const Tensor& corners, int64_t column, int64_t count, int64_t extent,
             const RegionOptions& options) {
  check_at_least(kOp, "a result with an extent of", count, 1);
  const Tensor start = slice_along(corners, 1, column);
  const Tensor length = slice_along(corners, 1, column + 2) - start;
  const Tensor size = divide(options.has_half_pixels ? length : maximum(length, 1), count);
  return {start + (expand_dims(counting(count, size->dtype), {1}) * size), size, extent};
}

/// An infinity outside a bin must not reach it.
Expr weighted(const Expr& weight, const Expr& value) {
  return select(equal(weight, 0), like(value, 0), weight * value);
}

struct Pooling {
  Index image_of(const Index& region) const { return to_index(read(images, {region}), x->dims[0]); }

  Tensor by_samples(int64_t count, Op reducer) const {
    const Tensor samples = counting(count, x->dtype), total = like(x, static_cast<double>(count));
    const std::vector<Taps> axes{rows.taps(samples, total), columns.taps(samples, total)};
    const Var down("down", count), across("across", count);
    const Tensor pooled = define({kOp}, shape, x->dtype, [&](const Indices& at) {
      return sample(x, {image_of(at[0]), at[1]}, axes,
                    {{at[0], at[2], down}, {at[0], at[3], across}}, reducer, {down, across});
    });
    return reducer == Op::Add ? pooled / (total * total) : pooled;
  }

  Tensor by_shares() const {
    const Tensor down = rows.shares(), across = columns.shares();
    const Var h("h", fixed(x->dims[2])), w("w", fixed(x->dims[3]));
    const Tensor strips =
        define({"roi_align.rows"}, {shape[0], shape[1], shape[2], w.extent()}, x->dtype,
               [&](const Indices& at) {
                 const Expr pixel = read(x, {image_of(at[0]), at[1], h, at[3]});
                 return reduce(Op::Add, {h}, weighted(read(down, {at[0], at[2], h}), pixel));
               });
    return define({kOp}, shape, x->dtype, [&](const Indices& at) {
      const Expr strip = read(strips, {at[0], at[1], at[2], w});
      return reduce(Op::Add, {w}, weighted(read(across, {at[0], at[3], w}), strip));
    });
  }

  Tensor x, images;
  Bins rows, columns;
  Dims shape;
};

}  // namespace

Tensor roi_align(const Tensor& x, const Tensor& regions, const Tensor& images,
                 const RegionOptions& options) {
  check_rank(kOp, "an input", x, 4);
  check_domain(kOp, x->dtype, Domain::Floats);
  check_same_dtype(kOp, x->dtype, regions->dtype);
  check_rank(kOp, "batch indices", images, 1);
  const Tensor boxes = with_dims(kOp, "regions", regions, {images->dims[0], 4});
  if (options.samples < 1 && options.takes_maximum) {
    fail(ErrorKind::Unsupported, "roi_align: received {} samples, expected 1 or more for a maximum",
         options.samples);
  }
  const Tensor corners = subtract(multiply(expand_dims(widen(boxes), {2, 3}), options.scale),
                                  options.has_half_pixels ? 0.5 : 0);
  const Pooling pooling{widen(x),
                        images,
                        bins_of(corners, 1, options.rows, fixed(x->dims[2]), options),
                        bins_of(corners, 0, options.columns, fixed(x->dims[3]), options),
                        {images->dims[0], x->dims[1], options.rows, options.columns}};
  const Op reducer = options.takes_maximum ? Op::Max : Op::Add;
  return as_type(
      options.samples > 0 ? pooling.by_samples(options.samples, reducer) : pooling.by_shares(),
      x->dtype);
}

}  // namespace plait::ops
