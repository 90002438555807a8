// Checks the options, and puts the image that frames make in the place of a model's input.
#include "plait/ops/preprocess.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "preprocess_element.h"
#include "replace.h"
#include "support.h"

namespace plait::ops {
namespace {

constexpr const char* kOp = "preprocess";
/// Twice the product of two extents then fits an int32.
constexpr int64_t kMaxExtent = 16384;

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
  if (options.format == PixelFormat::Yuyv && options.width % 2 != 0)
    fail(ErrorKind::Value, "{}: received YUYV frames {} wide, expected an even width", kOp,
         options.width);
  if (options.row_stride) {
    check_at_least(kOp, "row_stride", *options.row_stride,
                   options.width * bytes_in_pixel(options.format));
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
  const Dims& shape = image->dims;
  const Index channels = shape.size() == 4 && (shape[1] == 3 || shape[3] == 3) ? 3 : 1;
  if (shape.size() != 4 || (shape[1] != channels && shape[3] != channels) ||
      image->dtype == DType::Bool) {
    fail(ErrorKind::Value,
         "{}: received the input '{}' of {} and shape {}, expected numbers of shape (N, C, H, W) "
         "or (N, H, W, C), with 3 channels or 1",
         kOp, image->name, name_of(image->dtype), to_string(shape));
  }
  check_options(options);
  const bool is_planar = shape[1] == channels;
  const auto is_one = [](const auto& values) { return std::ranges::count(values, values[0]) == 3; };
  if (channels == 1 && !(is_one(options.mean) && is_one(options.deviation)))
    fail(ErrorKind::Value,
         "{}: received three of mean or std, expected one for a model with one channel", kOp);
  Preprocessing plan{
      .frames = shape[0].range().max,
      .frame_height = options.height,
      .frame_width = options.width,
      .format = options.format,
      .source = options.crop.value_or(Rectangle{0, 0, options.height, options.width}),
      .height = fixed(shape[is_planar ? 2 : 1]),
      .width = fixed(shape[is_planar ? 3 : 2]),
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

Dims shape_of_frames(const Index& count, const FrameOptions& options) {
  if (options.format == PixelFormat::Nv12) {
    return {count, options.height / 2 * 3, options.row_stride.value_or(options.width)};
  }
  if (options.row_stride) return {count, options.height, *options.row_stride};
  if (options.format == PixelFormat::Grey) return {count, options.height, options.width};
  return {count, options.height, options.width, bytes_in_pixel(options.format)};
}

Tensor define_image(const Tensor& image, const Preprocessing& plan, const FrameOptions& options,
                    const Tensor& frames, const Tensor& boxes) {
  Tag tag{kOp};
  // A vendor's own preprocessing has only the first formats, and colour.
  const bool is_common = plan.format <= PixelFormat::Nv12 &&
                         image->size() == 3 * plan.frames * plan.height * plan.width;
  if (!boxes && !options.row_stride && image->dims.is_fixed() && is_common)
    tag.attributes["plan"] = encode(plan);
  TensorNode node = *define(tag, image->dims, image->dtype, [&](const Indices& at) {
    return preprocessed(image, at, plan, {frames, boxes, options.letterbox});
  });
  node.quantization = image->quantization;
  return make_tensor(std::move(node));
}

}  // namespace

Graph preprocess(const Graph& model, const Tensor& image, const FrameOptions& options) {
  const auto position = std::ranges::find(model.inputs, image);
  if (position == model.inputs.end()) {
    fail(ErrorKind::Value, "{}: received '{}', expected an input of the model", kOp, image->name);
  }
  const Preprocessing plan = plan_for(image, options);
  const auto new_input = [&](std::string name, DType dtype, const Dims& shape) {
    const auto has_name = [&](const Tensor& input) {
      return input != image && input->name == name;
    };
    while (std::ranges::any_of(model.inputs, has_name)) name.insert(0, image->name + "_");
    check_shape(kOp, shape);
    return placeholder(name, dtype, shape);
  };
  const Tensor frames = new_input("frames", DType::UInt8, shape_of_frames(image->dims[0], options));
  const Tensor boxes =
      options.has_boxes ? new_input("boxes", DType::Float32, Dims{image->dims[0], 4}) : nullptr;

  return rewrite_with_sources(model, [&](Graph result) {
    result.outputs = replace_tensors(result.outputs,
                                     {{image, define_image(image, plan, options, frames, boxes)}});
    const auto place = result.inputs.begin() + (position - model.inputs.begin());
    *place = frames;
    if (boxes) result.inputs.insert(place + 1, boxes);
    return result;
  });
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
