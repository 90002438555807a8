// Each axis is resampled by itself: by a view, between two neighbours, or by a table of taps.
#include "plait/ops/resize.h"

#include <algorithm>
#include <cmath>

#include "plait/ops/view.h"
#include "resized_axis.h"
#include "support.h"

namespace plait::ops {
namespace {

/// Keeps the tables within memory, and the products of two extents exact in a double.
constexpr int64_t kMaxTable = int64_t{1} << 26;

/// Whether `x` only rearranges the bytes of an image, and casts them.
bool is_made_of_bytes(Tensor x) {
  while (x->kind == TensorKind::Compute && byte_size(x->dtype) > 1) {
    const Expr& source = x->body->kind == ExprKind::Cast ? x->body->operands[0] : x->body;
    if (source->kind != ExprKind::Read) return false;
    x = Tensor(source->tensor);
  }
  return byte_size(x->dtype) == 1;
}

Dims with_extent(Dims shape, size_t along, int64_t extent) {
  shape[along] = extent;
  return shape;
}

/// With `is_finite`, a weight of zero hides an element. The two that are read can then be
/// neighbours even at the far edge, so that one load fetches both.
Tensor interpolate(const Tag& tag, const Tensor& x, size_t along, const ResizedAxis& axis,
                   bool is_finite) {
  const int64_t last = axis.from() - (is_finite && axis.from() > 1 ? 2 : 1);
  const DType type = arithmetic_type(x->dtype);
  const Tensor fractions = table("resize.fractions", type, {axis.to()}, [&](int64_t entry) {
    const double at = axis.clamped(entry);
    return at - std::min(std::floor(at), static_cast<double>(last));
  });
  return define(tag, with_extent(x->dims, along, axis.to()), [&](Indices at) {
    const Expr fraction = read(fractions, {at[along]});
    at[along] = min(axis.before(at[along]), last);
    const Expr low = widen(read(x, at));
    at[along] = min(at[along] + 1, axis.from() - 1);
    return (low * (literal(type, 1) - fraction)) + (widen(read(x, at)) * fraction);
  });
}

double weight_at(double distance, const ResizeOptions& options) {
  if (options.interpolation == Interpolation::Linear) return std::max(1 - distance, 0.0);
  if (distance <= 1) return cubic_near(distance, options.cubic_slope, std::identity());
  return cubic_far(std::min(distance, 2.0), options.cubic_slope, std::identity());
}

Tensor filter(const Tag& tag, const Tensor& x, size_t along, const ResizedAxis& axis,
              const ResizeOptions& options) {
  const double shrink = options.antialias ? std::min(axis.scale(), 1.0) : 1;
  const double radius = std::ceil((options.interpolation == Interpolation::Cubic ? 2 : 1) / shrink);
  if (const double size = 2 * radius * static_cast<double>(axis.to()); size > kMaxTable) {
    fail(ErrorKind::Unsupported, "resize: an axis has {:.0f} weights, expected at most {}", size,
         kMaxTable);
  }
  const Var tap("k", static_cast<int64_t>(2 * radius));
  const int64_t taps = tap.extent();
  const auto last = static_cast<double>(axis.from() - 1);
  const auto position = [&](int64_t entry) {
    return std::floor(axis.coordinate(entry / taps)) + static_cast<double>(entry % taps) + 1 -
           radius;
  };
  const auto weight = [&](int64_t entry) {
    const double at = position(entry);
    if (options.excludes_outside && (at < 0 || at > last)) return 0.0;
    return weight_at(std::abs(at - axis.coordinate(entry / taps)) * shrink, options);
  };
  std::vector<double> totals(axis.to());
  for (int64_t entry = 0; entry < axis.to() * taps; ++entry) totals[entry / taps] += weight(entry);
  std::ranges::replace(totals, 0.0, 1.0);

  const Shape rows{axis.to(), taps};
  const Tensor positions = table("resize.positions", DType::Int32, rows, [&](int64_t entry) {
    return std::clamp(position(entry), 0.0, last);
  });
  const Tensor weights = table("resize.weights", arithmetic_type(x->dtype), rows,
                               [&](int64_t entry) { return weight(entry) / totals[entry / taps]; });
  return define(tag, with_extent(x->dims, along, axis.to()), [&](Indices at) {
    const Indices entry{at[along], tap};
    at[along] = to_index(read(positions, entry), axis.from());
    return reduce(Op::Add, {tap}, widen(read(x, at)) * read(weights, entry));
  });
}

Tensor fill_outside(const Tensor& x, size_t along, const ResizedAxis& axis, double value) {
  const Shape shape = with_extent(Shape(rank_of(x), 1), along, axis.to()).room();
  const Tensor is_outside = table("resize.outside", DType::Bool, shape,
                                  [&](int64_t entry) { return axis.is_outside(entry) ? 1 : 0; });
  return where(is_outside, like(x, value), x);
}

void check_axis(const Tensor& x, const ResizedAxis& axis, const Dims& shape) {
  if (axis.from() == 0 && !is_empty(shape)) {
    fail(ErrorKind::Value, "resize: received shape {}, expected elements to fill shape {} from",
         to_string(x->dims), to_string(shape));
  }
  if (std::max(axis.from(), axis.to()) > kMaxTable) {
    fail(ErrorKind::Unsupported, "resize: received extents {} and {}, expected at most {}",
         axis.from(), axis.to(), kMaxTable);
  }
}

void check_scale(double scale) {
  if (std::isfinite(scale) && scale > 0) return;
  fail(ErrorKind::Value, "resize: received scale {}, expected a positive number", scale);
}

}  // namespace

Tensor resample(const Tensor& x, const std::vector<Stretch>& axes, const ResizeOptions& options) {
  check_one_per_axis("resize", "a shape", axes.size(), x);
  Dims shape;
  std::vector<size_t> free;
  // Innermost first: that step cannot read whole vectors, so it should see the fewest rows.
  std::vector<std::pair<size_t, ResizedAxis>> changed;
  for (const Stretch& stretch : axes) {
    check_scale(stretch.scale.value_or(1));
    const Index& length = x->dims[shape.size()];
    if (length.has_sizes() || stretch.extent.has_sizes()) {
      free.insert(free.begin(), shape.size());
      shape.push_back(length);
      continue;
    }
    const ResizedAxis axis(length.constant(), stretch, options);
    if (!axis.is_unchanged()) changed.insert(changed.begin(), {shape.size(), axis});
    shape.push_back(stretch.extent);
  }
  check_shape("resize", shape);
  for (const auto& [along, axis] : changed) check_axis(x, axis, shape);

  const Tag tag{"resize",
                {{"interpolation", {static_cast<int64_t>(options.interpolation)}},
                 {"coordinates", {static_cast<int64_t>(options.coordinates)}},
                 {"rounding", {static_cast<int64_t>(options.rounding)}}}};
  const bool is_nearest = options.interpolation == Interpolation::Nearest;
  if (!is_nearest) check_domain("resize (interpolating)", x->dtype, Domain::Floats);
  Tensor result = x;
  if (is_nearest || is_empty(shape)) {
    result = view(tag, x, shape, [&](Indices at) {
      for (const auto& [along, axis] : changed) at[along] = axis.nearest(at[along]);
      return at;
    });
    if (is_empty(result) && free.empty()) return result;
  } else {
    const bool is_finite = is_made_of_bytes(x);
    const bool has_two_taps = options.interpolation == Interpolation::Linear && !options.antialias;
    for (const auto& [along, axis] : changed) {
      result = has_two_taps ? interpolate(tag, result, along, axis, is_finite)
                            : filter(tag, result, along, axis, options);
    }
  }
  for (const size_t along : free)
    result = resample_free_axis(tag, result, along, axes[along], options);
  if (options.coordinates == Coordinates::Crop) {
    for (const auto& [along, axis] : changed) {
      result = fill_outside(result, along, axis, options.outside_value);
    }
  }
  return result == x ? fresh(x) : as_type(result, x->dtype);
}

Tensor resize(const Tensor& x, const Dims& shape, const ResizeOptions& options) {
  std::vector<Stretch> axes;
  for (const Index& extent : shape) axes.push_back({extent});
  return resample(x, axes, options);
}

Tensor resize_by(const Tensor& x, const std::vector<double>& scales, const ResizeOptions& options) {
  check_one_per_axis("resize", "scales", scales.size(), x);
  std::vector<Stretch> axes;
  for (size_t d = 0; d < scales.size(); ++d) {
    axes.push_back({scaled_length(x->dims[d], scales[d]), scales[d]});
  }
  return resample(x, axes, options);
}

}  // namespace plait::ops
