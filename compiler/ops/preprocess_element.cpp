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

/// YUV is converted in fixed point, where a clamp needs no branch in C. This many steps make 1.
constexpr int64_t kYuvUnit = int64_t{1} << 20;
// BT.601's shares of the luma.
constexpr double kRed = 0.299, kBlue = 0.114, kGreen = 1 - kRed - kBlue;

bool is_yuv(PixelFormat format) {
  return format == PixelFormat::Nv12 || format == PixelFormat::Yuyv;
}
int64_t unit_of(PixelFormat format) { return is_yuv(format) ? kYuvUnit : 1; }

/// The pixels of one frame. Each function gives a channel in the format's unit.
class Pixels {
 public:
  Pixels(const Preprocessing& plan, const Tensor& frames, Index frame)
      : plan_(plan), frames_(frames), frame_(std::move(frame)) {}

  /// `colour` counts from red.
  Expr colour(const Index& row, const Index& column, const Index& colour) const {
    switch (plan_.format) {
      case PixelFormat::Rgb: return as_real(byte(row, column, colour));
      case PixelFormat::Bgr: return as_real(byte(row, column, 2 - colour));
      case PixelFormat::Grey: return as_real(byte(row, column, 0));
      case PixelFormat::Nv12:
      case PixelFormat::Yuyv: return from_yuv(luma(row, column) + chroma(row, column, colour));
      default: return from_565(row, column, colour);
    }
  }

  Expr grey(const Index& row, const Index& column) const {
    if (plan_.format == PixelFormat::Grey) return colour(row, column, 0);
    if (is_yuv(plan_.format)) return from_yuv(luma(row, column));
    return (colour(row, column, 0) * real(kRed)) + (colour(row, column, 1) * real(kGreen)) +
           (colour(row, column, 2) * real(kBlue));
  }

 private:
  Expr byte(const Index& row, const Index& column, const Index& part) const {
    if (rank_of(frames_) == 4) return read(frames_, {frame_, row, column, part});
    return read(frames_, {frame_, row, (column * bytes_in_pixel(plan_.format)) + part});
  }

  static Expr centred(const Expr& value, int64_t zero) {
    return cast(DType::Int32, value) - whole(zero);
  }
  static Expr from_yuv(const Expr& sum) {
    return as_real(clamp(sum, whole(0), whole(255 * kYuvUnit)));
  }

  Expr luma(const Index& row, const Index& column) const {
    return centred(byte(row, column, 0), 16) * literal(DType::Int32, kYuvUnit * 255.0 / 219);
  }

  Expr chroma(const Index& row, const Index& column, const Index& colour) const {
    constexpr double kFromU = kYuvUnit * 2 * (1 - kBlue) * 255 / 224;
    constexpr double kFromV = kYuvUnit * 2 * (1 - kRed) * 255 / 224;
    const auto term = [&](int64_t which, const char* name, const Triple& gains) {
      const Index pair = (floor_div(column, 2) * 2) + which;
      const Expr value = plan_.format == PixelFormat::Yuyv
                             ? byte(row, pair, 1)
                             : byte(floor_div(row, 2) + plan_.frame_height, pair, 0);
      return centred(value, 128) * look_up(name, gains, colour, DType::Int32);
    };
    return term(0, "from_u", {0, -kFromU * kBlue / kGreen, kFromU}) +
           term(1, "from_v", {kFromV, -kFromV * kRed / kGreen, 0});
  }

  // Five bits of red are at the top, then six of green, then five of blue.
  Expr from_565(const Index& row, const Index& column, const Index& colour) const {
    const int64_t high = plan_.format == PixelFormat::Rgb565 ? 1 : 0;
    const Expr word = (cast(DType::Int32, byte(row, column, high)) * whole(256)) +
                      cast(DType::Int32, byte(row, column, 1 - high));
    const Triple masks{0xf800, 0x07e0, 0x001f};
    const Triple gains{255 / masks[0], 255 / masks[1], 255 / masks[2]};
    return as_real(apply(Op::And, word, look_up("masks", masks, colour, DType::Int32))) *
           look_up("widenings", gains, colour);
  }

  const Preprocessing& plan_;
  const Tensor& frames_;
  Index frame_;
};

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

int64_t bytes_in_pixel(PixelFormat format) {
  if (format == PixelFormat::Rgb || format == PixelFormat::Bgr) return 3;
  return format == PixelFormat::Nv12 || format == PixelFormat::Grey ? 1 : 2;
}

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
  const Pixels pixels(plan, inputs.frames, n);
  const auto channel = [&](const Index& row, const Index& column) {
    if (image->shape[is_planar ? 1 : 3] == 1) return pixels.grey(row, column);
    return pixels.colour(row, column, plan.is_bgr ? 2 - c : c);
  };
  const auto along = [&](const Index& row) {
    return mix(channel(row, columns.low), channel(row, columns.high), columns.fraction);
  };
  const Expr value = mix(along(rows.low), along(rows.high), rows.fraction);
  const Expr fill = real(plan.fill * static_cast<double>(unit_of(plan.format)));
  return as_element_of(image, plan, c,
                       select(rows.is_inside, select(columns.is_inside, value, fill), fill));
}

}  // namespace plait::ops
