// Each element of the image is four pixels of a frame, converted, weighted and normalized:
//
//   image[n, c, y, x] = gain[c] * mix(mix(frames[n, top(y), left(x), c], ...), ...) + offset[c]
#include "preprocess_element.h"

#include <algorithm>

#include "support.h"

namespace plait::ops {
namespace {

using Triple = std::array<double, 3>;

Expr real(double value) { return literal(DType::Float32, value); }
Expr as_real(const Expr& value) { return cast(DType::Float32, value); }
Expr whole(int64_t value) { return literal(Scalar::from_int(DType::Int32, value)); }
Expr clamp(const Expr& value, const Expr& low, const Expr& high) {
  return apply(Op::Min, apply(Op::Max, value, low), high);
}
Expr mix(const Expr& low, const Expr& high, const Expr& fraction) {
  return low + ((high - low) * fraction);
}

Expr look_up(const std::string& name, std::span<const double> values, const Index& at,
             DType dtype = DType::Float32) {
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return literal(dtype, values[0]);
  const Array table = Array::allocate(dtype, {std::ssize(values)});
  for (int64_t i = 0; i < std::ssize(values); ++i)
    table.set(i, Scalar::from_float(dtype, values[i]));
  return read(constant("preprocess." + name, table), {at});
}

/// The two rows, or columns, of a frame that one of the image's lies between. They are neighbours
/// even at an edge, so that one load can fetch both.
struct Taps {
  Index low, high;
  Expr fraction;
  Expr is_inside;  // Otherwise it is in a letterbox's margin.
};

/// A range along one axis.
template <class T>
struct Range {
  T start, count;
};

Expr is_within(const Expr& at, const Expr& start, const Expr& end) {
  return apply(Op::And, apply(Op::LessEqual, start, at), apply(Op::Less, at, end));
}

Taps fixed_taps(const Index& i, int64_t extent, Range<int64_t> from, Range<int64_t> to) {
  // The centre of `i` is at (slope * i + offset) / divisor.
  const int64_t slope = 2 * from.count;
  const int64_t offset = from.count - to.count - (slope * to.start);
  const int64_t divisor = 2 * to.count;
  const int64_t step = from.count > 1 ? 1 : 0;
  const int64_t last = from.count - 1;
  std::vector<double> fractions;
  for (int64_t at = 0; at < extent; ++at) {
    const int64_t centre = std::clamp<int64_t>((slope * at) + offset, 0, divisor * last);
    const int64_t beyond = centre - (divisor * std::min(centre / divisor, last - step));
    fractions.push_back(static_cast<double>(beyond) / static_cast<double>(divisor));
  }
  const Index low = min(max(floor_div((i * slope) + offset, divisor), 0), last - step) + from.start;
  return {low, low + step, look_up("fractions", fractions, i),
          is_within(index_value(i), index_value(to.start), index_value(to.start + to.count))};
}

Taps moving_taps(const Index& i, int64_t frame_extent, const Range<Expr>& from,
                 const Range<Expr>& to) {
  const Expr at = cast(DType::Int32, index_value(i)) - to.start;
  const Expr scaled = (((at * whole(2)) + whole(1)) * from.count) - to.count;
  const Expr centre = clamp(as_real(scaled) / as_real(to.count * whole(2)), real(0),
                            as_real(from.count - whole(1)));
  const int64_t step = frame_extent > 1 ? 1 : 0;
  const Expr position =
      apply(Op::Min, cast(DType::Int32, centre) + from.start, whole(frame_extent - 1 - step));
  const Index low = to_index(position, frame_extent - step);
  return {low, low + step, centre - as_real(position - from.start),
          is_within(at, whole(0), to.count)};
}

/// The whole pixels, at least one, between two edges of a box. A NaN is the frame's own edge.
Range<Expr> pixels_between(const Expr& first, const Expr& second, int64_t extent) {
  const auto edge = [](const Expr& value, int64_t if_nan) {
    const Expr rounded = cast(DType::Int32, apply(Op::Round, value));
    return select(apply(Op::Equal, value, value), rounded, whole(if_nan));
  };
  const Expr start = clamp(edge(first, 0), whole(0), whole(extent - 1));
  return {start, clamp(edge(second, extent), start + whole(1), whole(extent)) - start};
}

/// Where `count` pixels land in an axis of `extent`, when their aspect to `other_count` is kept.
/// With literals, it folds to literals.
Range<Expr> letterboxed(const Expr& count, int64_t extent, const Expr& other_count,
                        int64_t other_extent) {
  const Expr nearest = ((count * whole(2 * other_extent)) + other_count) / (other_count * whole(2));
  const Expr fitted = clamp(nearest, whole(1), whole(extent));
  return {(whole(extent) - fitted) / whole(2), fitted};
}

std::pair<Taps, Taps> fixed_taps(const Preprocessing& plan, const Index& y, const Index& x) {
  const Rectangle& from = plan.source;
  const Rectangle& to = plan.destination;
  return {fixed_taps(y, plan.height, {from.top, from.height}, {to.top, to.height}),
          fixed_taps(x, plan.width, {from.left, from.width}, {to.left, to.width})};
}

std::pair<Taps, Taps> moving_taps(const Preprocessing& plan, bool letterbox, const Tensor& boxes,
                                  const Index& n, const Index& y, const Index& x) {
  const Range<Expr> rows =
      pixels_between(read(boxes, {n, 1}), read(boxes, {n, 3}), plan.frame_height);
  const Range<Expr> columns =
      pixels_between(read(boxes, {n, 0}), read(boxes, {n, 2}), plan.frame_width);
  const auto along = [&](const Index& i, int64_t frame_extent, const Range<Expr>& from,
                         int64_t extent, const Expr& other_count, int64_t other_extent) {
    if (letterbox) {
      return moving_taps(i, frame_extent, from,
                         letterboxed(from.count, extent, other_count, other_extent));
    }
    Taps taps = moving_taps(i, frame_extent, from, {whole(0), whole(extent)});
    taps.is_inside = literal(DType::Bool, 1);
    return taps;
  };
  return {along(y, plan.frame_height, rows, plan.height, columns.count, plan.width),
          along(x, plan.frame_width, columns, plan.width, rows.count, plan.height)};
}

/// NV12 is converted in fixed point, where a clamp needs no branch in C. This many steps make 1.
constexpr int64_t kNv12Unit = int64_t{1} << 20;

int64_t unit_of(PixelFormat format) { return format == PixelFormat::Nv12 ? kNv12Unit : 1; }

/// One channel of the pixel at a row and a column, in the format's unit.
using Channel = std::function<Expr(const Index&, const Index&)>;

Channel nv12_channel(const Tensor& frames, int64_t height, const Index& n, const Index& colour) {
  // BT.601's shares of the luma.
  constexpr double kRed = 0.299;
  constexpr double kBlue = 0.114;
  constexpr double kGreen = 1 - kRed - kBlue;
  constexpr double kFromY = kNv12Unit * 255.0 / 219;
  constexpr double kFromU = kNv12Unit * 2 * (1 - kBlue) * 255 / 224;
  constexpr double kFromV = kNv12Unit * 2 * (1 - kRed) * 255 / 224;
  const Expr from_u =
      look_up("from_u", Triple{0, -kFromU * kBlue / kGreen, kFromU}, colour, DType::Int32);
  const Expr from_v =
      look_up("from_v", Triple{kFromV, -kFromV * kRed / kGreen, 0}, colour, DType::Int32);
  return [=](const Index& row, const Index& column) {
    const auto centred = [&](const Index& i, const Index& j, int64_t zero) {
      return cast(DType::Int32, read(frames, {n, i, j})) - whole(zero);
    };
    const Index chroma_row = floor_div(row, 2) + height;
    const Index pair = floor_div(column, 2) * 2;
    const Expr sum = (centred(row, column, 16) * literal(DType::Int32, kFromY)) +
                     (centred(chroma_row, pair, 128) * from_u) +
                     (centred(chroma_row, pair + 1, 128) * from_v);
    return as_real(clamp(sum, whole(0), whole(255 * kNv12Unit)));
  };
}

/// `c` is in the model's order.
Channel channel_of(const Preprocessing& plan, const Tensor& frames, const Index& n,
                   const Index& c) {
  const Index colour = plan.is_bgr == (plan.format == PixelFormat::Bgr) ? c : 2 - c;
  if (plan.format == PixelFormat::Nv12) return nv12_channel(frames, plan.frame_height, n, colour);
  return [=](const Index& row, const Index& column) {
    return as_real(rank_of(frames) == 4 ? read(frames, {n, row, column, colour})
                                        : read(frames, {n, row, (column * 3) + colour}));
  };
}

/// Normalizes, and quantizes if `image` holds integers, with one multiplication and one addition.
Expr as_element_of(const Tensor& image, const Preprocessing& plan, const Index& c,
                   const Expr& value) {
  const bool is_quantized = is_integer(image->dtype);
  const Quantization steps =
      is_quantized && image->quantization ? *image->quantization : Quantization{1, 0};
  Triple gains;
  Triple offsets;
  for (size_t i = 0; i < gains.size(); ++i) {
    gains[i] = 1 / (plan.deviation[i] * steps.scale);
    offsets[i] = static_cast<double>(steps.zero_point) - (plan.mean[i] * gains[i]);
    gains[i] /= static_cast<double>(unit_of(plan.format));
  }
  const Expr scaled = (value * look_up("gains", gains, c)) + look_up("offsets", offsets, c);
  return cast(image->dtype, is_quantized ? apply(Op::Round, scaled) : scaled);
}

}  // namespace

Rectangle letterboxed(const Preprocessing& plan) {
  const Expr height = whole(plan.source.height);
  const Expr width = whole(plan.source.width);
  const Range<Expr> rows = letterboxed(height, plan.height, width, plan.width);
  const Range<Expr> columns = letterboxed(width, plan.width, height, plan.height);
  return {rows.start->value.as_int(), columns.start->value.as_int(), rows.count->value.as_int(),
          columns.count->value.as_int()};
}

Expr preprocessed(const Tensor& image, const Indices& at, const Preprocessing& plan,
                  const FrameInputs& inputs) {
  const bool is_planar = plan.layout == Layout::ChannelsFirst;
  const Index& n = at[0];
  const Index& c = at[is_planar ? 1 : 3];
  const Index& y = at[is_planar ? 2 : 1];
  const Index& x = at[is_planar ? 3 : 2];
  const auto [rows, columns] = inputs.boxes
                                   ? moving_taps(plan, inputs.letterbox, inputs.boxes, n, y, x)
                                   : fixed_taps(plan, y, x);
  const Channel channel = channel_of(plan, inputs.frames, n, c);
  const auto along = [&](const Index& row) {
    return mix(channel(row, columns.low), channel(row, columns.high), columns.fraction);
  };
  const Expr value = mix(along(rows.low), along(rows.high), rows.fraction);
  const Expr fill = real(plan.fill * static_cast<double>(unit_of(plan.format)));
  return as_element_of(image, plan, c,
                       select(rows.is_inside, select(columns.is_inside, value, fill), fill));
}

}  // namespace plait::ops
