// Each element of the image is four pixels of a frame, converted, weighted and normalized:
//
//   image[n, c, y, x] = gain[c] * mix(mix(frames[n, top(y), left(x), c], ...), ...) + offset[c]
#include "plait/ops/preprocess.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support.h"

namespace plait::ops {
namespace {

constexpr const char* kOp = "preprocess";
/// Twice the product of two extents then fits an int32.
constexpr int64_t kMaxExtent = 16384;

using Triple = std::array<double, 3>;

Expr real(double value) { return literal(DType::Float32, value); }
Expr whole(int64_t value) { return literal(Scalar::from_int(DType::Int32, value)); }
Expr clamp(const Expr& value, const Expr& low, const Expr& high) {
  return apply(Op::Min, apply(Op::Max, value, low), high);
}
Expr mix(const Expr& low, const Expr& high, const Expr& fraction) {
  return low + ((high - low) * fraction);
}

Expr look_up(const std::string& name, std::span<const double> values, const Index& at) {
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return real(values[0]);
  const Array table = Array::allocate(DType::Float32, {std::ssize(values)});
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    table.set(i, Scalar::from_float(table.dtype, values[i]));
  }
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
  const auto as_real = [](const Expr& value) { return cast(DType::Float32, value); };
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

Rectangle letterboxed(const Preprocessing& plan) {
  const Expr height = whole(plan.source.height);
  const Expr width = whole(plan.source.width);
  const Range<Expr> rows = letterboxed(height, plan.height, width, plan.width);
  const Range<Expr> columns = letterboxed(width, plan.width, height, plan.height);
  return {rows.start->value.as_int(), columns.start->value.as_int(), rows.count->value.as_int(),
          columns.count->value.as_int()};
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

/// Channel `c`, in the model's order, of one pixel. It is in 0..255.
class Pixels {
 public:
  Pixels(const Preprocessing& plan, Tensor frames, Index n, const Index& c)
      : plan_(plan), frames_(std::move(frames)), n_(std::move(n)) {
    channel_ = plan.is_bgr == (plan.format == PixelFormat::Bgr) ? c : 2 - c;
    constexpr double kRed = 0.299;
    constexpr double kBlue = 0.114;
    constexpr double kGreen = 1 - kRed - kBlue;
    constexpr double kFromU = 2 * (1 - kBlue) * 255 / 224;
    constexpr double kFromV = 2 * (1 - kRed) * 255 / 224;
    from_u_ = look_up("from_u", Triple{0, -kFromU * kBlue / kGreen, kFromU}, channel_);
    from_v_ = look_up("from_v", Triple{kFromV, -kFromV * kRed / kGreen, 0}, channel_);
  }

  Expr at(const Index& row, const Index& column) const {
    if (plan_.format != PixelFormat::Nv12) {
      return rank_of(frames_) == 4 ? byte({n_, row, column, channel_})
                                   : byte({n_, row, (column * 3) + channel_});
    }
    const Index chroma_row = floor_div(row, 2) + plan_.frame_height;
    const Index pair = floor_div(column, 2) * 2;
    const Expr luma = (byte({n_, row, column}) - real(16)) * real(255.0 / 219);
    const Expr u = byte({n_, chroma_row, pair}) - real(128);
    const Expr v = byte({n_, chroma_row, pair + 1}) - real(128);
    return clamp(luma + (u * from_u_) + (v * from_v_), real(0), real(255));
  }

 private:
  Expr byte(const Indices& at) const { return cast(DType::Float32, read(frames_, at)); }

  const Preprocessing& plan_;
  Tensor frames_;
  Index n_, channel_;
  Expr from_u_, from_v_;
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
  }
  const Expr scaled = (value * look_up("gains", gains, c)) + look_up("offsets", offsets, c);
  return cast(image->dtype, is_quantized ? apply(Op::Round, scaled) : scaled);
}

/// Calls `visit` on each field, for the tag to keep and give back.
template <class Visitor>
void for_each_field(Preprocessing& plan, const Visitor& visit) {
  const auto each = [&](auto&... fields) { (visit(fields), ...); };
  each(plan.frames, plan.frame_height, plan.frame_width, plan.format, plan.height, plan.width,
       plan.fill, plan.is_bgr, plan.layout);
  for (Rectangle* part : {&plan.source, &plan.destination}) {
    each(part->top, part->left, part->height, part->width);
  }
  for (size_t c = 0; c < plan.mean.size(); ++c) each(plan.mean[c], plan.deviation[c]);
}

std::vector<int64_t> encode(Preprocessing plan) {
  std::vector<int64_t> words;
  for_each_field(plan, [&]<class T>(T& field) {
    if constexpr (std::is_floating_point_v<T>) {
      words.push_back(std::bit_cast<int64_t>(field));
    } else {
      words.push_back(static_cast<int64_t>(field));
    }
  });
  return words;
}

Preprocessing decode(const std::vector<int64_t>& words) {
  Preprocessing plan;
  size_t next = 0;
  for_each_field(plan, [&]<class T>(T& field) {
    if constexpr (std::is_floating_point_v<T>) {
      field = std::bit_cast<T>(words.at(next++));
    } else {
      field = static_cast<T>(words.at(next++));
    }
  });
  return plan;
}

void check_extents(std::string_view what, int64_t width, int64_t height) {
  if (std::min(width, height) >= 1 && std::max(width, height) <= kMaxExtent) return;
  fail(ErrorKind::Value, "{}: received {} {} wide and {} high, expected 1 to {} for each", kOp,
       what, width, height, kMaxExtent);
}

void check_options(const FrameOptions& options) {
  check_extents("frames", options.width, options.height);
  const bool is_nv12 = options.format == PixelFormat::Nv12;
  if (is_nv12 && (options.width % 2 != 0 || options.height % 2 != 0)) {
    fail(ErrorKind::Value, "{}: received NV12 frames of {}x{}, expected an even width and height",
         kOp, options.width, options.height);
  }
  if (options.row_stride) {
    check_at_least(kOp, "row_stride", *options.row_stride, options.width * (is_nv12 ? 1 : 3));
  }
  if (options.crop) {
    const auto [top, left, height, width] = *options.crop;
    if (options.has_boxes)
      fail(ErrorKind::Value, "{}: received a crop and boxes, expected one", kOp);
    if (std::min(top, left) < 0 || std::min(height, width) < 1 || height > options.height - top ||
        width > options.width - left) {
      fail(ErrorKind::Value,
           "{}: received a crop of {}x{} at left {} and top {}, expected at least one pixel, "
           "inside the frame of {}x{}",
           kOp, width, height, left, top, options.width, options.height);
    }
  }
  if (!(options.fill >= 0 && options.fill <= 255)) {
    fail(ErrorKind::Value, "{}: received fill {}, expected 0 to 255", kOp, options.fill);
  }
  for (size_t c = 0; c < options.mean.size(); ++c) {
    const auto mean = static_cast<float>(options.mean[c]);
    const auto deviation = static_cast<float>(options.deviation[c]);
    if (std::isfinite(mean) && std::isnormal(deviation) && deviation > 0) continue;
    fail(ErrorKind::Value,
         "{}: received mean {} and std {}, expected finite numbers, and a positive std", kOp,
         options.mean[c], options.deviation[c]);
  }
}

Preprocessing plan_for(const Tensor& image, const FrameOptions& options) {
  const Shape& shape = image->shape;
  if (shape.size() != 4 || (shape[1] != 3 && shape[3] != 3) || image->dtype == DType::Bool) {
    fail(ErrorKind::Value,
         "{}: received the input '{}' of {} and shape {}, expected numbers of shape (N, 3, H, W) "
         "or (N, H, W, 3)",
         kOp, image->name, name_of(image->dtype), to_string(shape));
  }
  check_options(options);
  const bool is_planar = shape[1] == 3;
  Preprocessing plan{
      .frames = shape[0],
      .frame_height = options.height,
      .frame_width = options.width,
      .format = options.format,
      .source = options.crop.value_or(Rectangle{0, 0, options.height, options.width}),
      .height = shape[is_planar ? 2 : 1],
      .width = shape[is_planar ? 3 : 2],
      .fill = options.fill,
      .is_bgr = options.is_bgr,
      .layout = is_planar ? Layout::ChannelsFirst : Layout::ChannelsLast,
      .mean = options.mean,
      .deviation = options.deviation};
  check_extents("an image", plan.width, plan.height);
  plan.destination =
      options.letterbox ? letterboxed(plan) : Rectangle{0, 0, plan.height, plan.width};
  return plan;
}

Shape shape_of_frames(int64_t count, const FrameOptions& options) {
  if (options.format == PixelFormat::Nv12) {
    return {count, options.height / 2 * 3, options.row_stride.value_or(options.width)};
  }
  if (options.row_stride) return {count, options.height, *options.row_stride};
  return {count, options.height, options.width, 3};
}

Tensor define_image(const Tensor& image, const Preprocessing& plan, const FrameOptions& options,
                    const Tensor& frames, const Tensor& boxes) {
  Tag tag{kOp};
  if (!boxes && !options.row_stride) tag.attributes["plan"] = encode(plan);
  TensorNode node = *define(tag, image->shape, image->dtype, [&](Indices at) {
    if (plan.layout == Layout::ChannelsLast) std::rotate(at.begin() + 1, at.end() - 1, at.end());
    const auto& [n, c, y, x] = std::tie(at[0], at[1], at[2], at[3]);
    const auto [rows, columns] =
        boxes ? moving_taps(plan, options.letterbox, boxes, n, y, x) : fixed_taps(plan, y, x);
    const Pixels pixels(plan, frames, n, c);
    const auto along = [&](const Index& row) {
      return mix(pixels.at(row, columns.low), pixels.at(row, columns.high), columns.fraction);
    };
    const Expr value = mix(along(rows.low), along(rows.high), rows.fraction);
    const Expr fill = real(plan.fill);
    return as_element_of(image, plan, c,
                         select(rows.is_inside, select(columns.is_inside, value, fill), fill));
  });
  node.quantization = image->quantization;
  return make_tensor(std::move(node));
}

Graph replace_reads(const Graph& model, const Tensor& input, const Tensor& replacement) {
  Graph result = rewrite(model, [&](const Tensor& tensor, const Tensor&) {
    Tensor reader = rewrite_reads(tensor, [&](const Expr& element) {
      return element->tensor == input ? read(replacement, element->indices) : element;
    });
    if (reader->base != input) return reader;
    TensorNode node = *reader;
    node.base = replacement;
    return make_tensor(std::move(node));
  });
  for (Output& output : result.outputs) {
    if (output.tensor == input) output.tensor = replacement;
  }
  return result;
}

}  // namespace

Graph preprocess(const Graph& model, const Tensor& image, const FrameOptions& options) {
  const auto position = std::ranges::find(model.inputs, image);
  if (position == model.inputs.end()) {
    fail(ErrorKind::Value, "{}: received '{}', expected an input of the model", kOp, image->name);
  }
  const Preprocessing plan = plan_for(image, options);
  const auto new_input = [&](std::string name, DType dtype, const Shape& shape) {
    const auto has_name = [&](const Tensor& input) {
      return input != image && input->name == name;
    };
    while (std::ranges::any_of(model.inputs, has_name)) name.insert(0, image->name + "_");
    check_shape(kOp, shape);
    return placeholder(name, dtype, shape);
  };
  const Tensor frames = new_input("frames", DType::UInt8, shape_of_frames(plan.frames, options));
  const Tensor boxes =
      options.has_boxes ? new_input("boxes", DType::Float32, {plan.frames, 4}) : nullptr;

  Graph result = replace_reads(model, image, define_image(image, plan, options, frames, boxes));
  const auto place = result.inputs.begin() + (position - model.inputs.begin());
  *place = frames;
  if (boxes) result.inputs.insert(place + 1, boxes);
  return result;
}

std::optional<Preprocessing> preprocessing_of(const Tensor& tensor) {
  const auto plan = tensor->tag.attributes.find("plan");
  if (tensor->tag.op != kOp || plan == tensor->tag.attributes.end() ||
      tensor->dtype != DType::Float32 || !tensor->merged.empty()) {
    return std::nullopt;
  }
  return decode(plan->second);
}

}  // namespace plait::ops
