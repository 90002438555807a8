// Spells each operation as calls to NNAPI. Most are one call. The others:
//
//   a clamp that is no activation     the nearest activation, then MAXIMUM or MINIMUM
//   dense, with per-channel scales    RESHAPE, CONV_2D, RESHAPE
//   a quantized mean                  a window over the whole image, or else MEAN in floats
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "nnapi/builder.h"

namespace plait::codegen::nnapi {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Activation {
  std::string_view operation;  // That applies it alone.
  double low, high;
};
/// In the order of NNAPI's FuseCode.
constexpr std::array<Activation, 4> kActivations{
    {{"", -kInfinity, kInfinity}, {"RELU", 0, kInfinity}, {"RELU1", -1, 1}, {"RELU6", 0, 6}}};

/// An activation, and the bounds that are left to apply after it.
struct Clamping {
  size_t activation = 0;
  std::optional<double> low, high;

  int calls() const { return (low ? 1 : 0) + (high ? 1 : 0); }
};

double saturated(const Value& value, double stored) {
  if (!value.quantization) return stored;
  return value.dtype == DType::Int8 ? std::clamp(stored, -128.0, 127.0)
                                    : std::clamp(stored, 0.0, 255.0);
}

/// NNAPI rounds an activation's bounds in single precision.
double stored_as(const Value& value, double real) {
  if (!value.quantization) return real;
  const float steps = static_cast<float>(real) / static_cast<float>(value.quantization->scale);
  return saturated(value, std::round(steps) + static_cast<double>(value.quantization->zero_point));
}

Clamping plan_clamping(const Operation& operation, const Value& result) {
  const double high = saturated(result, operation.high);
  const double low = std::min(saturated(result, operation.low), high);
  std::optional<Clamping> best;
  for (size_t code = 0; code < kActivations.size(); ++code) {
    const double least = stored_as(result, kActivations[code].low);
    const double most = stored_as(result, kActivations[code].high);
    if (least > low || most < high) continue;
    const Clamping clamping{code, least < low ? std::optional(low) : std::nullopt,
                            most > high ? std::optional(high) : std::nullopt};
    if (!best || clamping.calls() < best->calls()) best = clamping;
  }
  return best.value();
}

Value with_shape(const Value& value, Shape shape) {
  return {value.dtype, std::move(shape), value.quantization, value.data};
}

/// The same real values, as uint8.
Value made_unsigned(const Value& value) {
  const Array array = Array::allocate(DType::UInt8, value.shape);
  std::transform(value.data->data.get(), value.data->data.get() + array.bytes(), array.data.get(),
                 [](std::byte element) { return element ^ std::byte{0x80}; });
  const auto [scale, zero_point] = *value.quantization;
  return {DType::UInt8, value.shape, Quantization{scale, zero_point + 128}, array};
}

class Lowering {
 public:
  explicit Lowering(const Subgraph& subgraph)
      : subgraph_(subgraph), operands_(subgraph.values.size()) {}

  Model run() && {
    for (const size_t input : subgraph_.inputs) builder_.model.inputs.push_back(operand(input));
    for (const Operation& operation : subgraph_.operations) {
      const Value& result = subgraph_.result(operation);
      const Clamping clamping = plan_clamping(operation, result);
      size_t made = unclamped(operation, clamping);
      if (clamping.low) made = bound("MAXIMUM", made, *clamping.low, result);
      if (clamping.high) made = bound("MINIMUM", made, *clamping.high, result);
      operands_[operation.output] = made;
    }
    for (const size_t output : subgraph_.outputs) builder_.model.outputs.push_back(operand(output));
    return std::move(builder_.model);
  }

 private:
  using Inputs = std::vector<size_t>;

  size_t operand(size_t value) {
    if (!operands_[value]) operands_[value] = builder_.tensor(subgraph_.values[value]);
    return *operands_[value];
  }

  /// `inputs`, followed by scalar parameters.
  Inputs with(Inputs inputs, const Shape& integers) {
    for (const int64_t value : integers) inputs.push_back(builder_.integer(value));
    return inputs;
  }

  /// NNAPI has columns before rows.
  Inputs with_window(Inputs inputs, const Operation& window) {
    return with(std::move(inputs), {window.before[1], window.after[1], window.before[0],
                                    window.after[0], window.stride[1], window.stride[0]});
  }

  size_t bound(std::string_view name, size_t x, double stored, const Value& result) {
    return builder_.call(name, {x, builder_.tensor(filled(result, {1}, stored))}, result);
  }

  size_t reshape(size_t x, const Value& result) {
    return builder_.call("RESHAPE", {x, builder_.integers(result.shape)}, result);
  }

  /// The first three inputs of a layer. `scales` are the weights', and empty for floats.
  Inputs layer_inputs(size_t x, DType dtype, Value weights, Value bias,
                      const std::vector<float>& scales, int64_t channel_axis) {
    if (scales.size() == 1) {
      const int64_t zero_point = weights.quantization ? weights.quantization->zero_point : 0;
      weights.quantization = {scales[0], zero_point};
      if (dtype == DType::UInt8) weights = made_unsigned(weights);
      bias.quantization = {builder_.model.operands[x].scale * scales[0], 0};
    }
    Operand filter = operand_of(weights);
    if (scales.size() > 1) {
      const Array array = Array::allocate(DType::Float32, {std::ssize(scales)});
      std::ranges::copy(std::as_bytes(std::span(scales)), array.data.get());
      filter = {.type = "TENSOR_QUANT8_SYMM_PER_CHANNEL",
                .shape = weights.shape,
                .weights = weights.data,
                .channel_scales = array,
                .channel_axis = channel_axis};
      bias.quantization.reset();
    }
    return {x, builder_.add(std::move(filter)), builder_.tensor(bias)};
  }

  Inputs layer_inputs(size_t x, const Operation& layer, Value weights, int64_t channel_axis) {
    const Value& input = subgraph_.operand(layer);
    const Value& result = subgraph_.result(layer);
    std::vector<float> scales;
    if (result.quantization) {
      // NNAPI refuses a scale of 0. With this one, every 32-bit sum rounds to 0 just the same.
      const double least = std::ldexp(result.quantization->scale / input.quantization->scale, -33);
      for (const double scale : weight_scales(subgraph_, layer)) {
        scales.push_back(static_cast<float>(std::max(scale, least)));
      }
    }
    return layer_inputs(x, input.dtype, std::move(weights), subgraph_.operand(layer, 2), scales,
                        channel_axis);
  }

  size_t conv(size_t x, const Operation& conv, int64_t activation) {
    const Value& result = subgraph_.result(conv);
    Value weights = subgraph_.operand(conv, 1);
    const bool depthwise = is_depthwise(subgraph_, conv);
    if (depthwise) {
      weights.data = transposed({weights.dtype, weights.shape, weights.data->data}, {3, 1, 2, 0});
      weights.shape = weights.data->shape;
    }
    Inputs inputs = with_window(layer_inputs(x, conv, weights, depthwise ? 3 : 0), conv);
    if (conv.groups > 1) {
      inputs = with(inputs, {depthwise ? result.shape[3] / conv.groups : conv.groups});
    }
    inputs = with(inputs, {activation});
    if (conv.groups > 1 && !depthwise) {
      inputs.push_back(channels_last());
      return builder_.call("GROUPED_CONV_2D", inputs, result);
    }
    if (conv.dilation != Shape{1, 1}) {
      inputs.push_back(channels_last());
      inputs = with(inputs, {conv.dilation[1], conv.dilation[0]});
    }
    return builder_.call(depthwise ? "DEPTHWISE_CONV_2D" : "CONV_2D", inputs, result);
  }

  size_t dense(size_t x, const Operation& dense, int64_t activation) {
    const Value& result = subgraph_.result(dense);
    const Value& weights = subgraph_.operand(dense, 1);
    if (dense.multipliers.size() <= 1) {
      return builder_.call("FULLY_CONNECTED",
                           with(layer_inputs(x, dense, weights, 0), {activation}), result);
    }
    // Rows become pixels, and not images, since many drivers take a batch of only one.
    const int64_t rows = result.shape[0];
    const int64_t units = weights.shape[0];
    const int64_t depth = weights.shape[1];
    const size_t image = reshape(x, with_shape(subgraph_.operand(dense), {1, 1, rows, depth}));
    const Inputs inputs = layer_inputs(image, dense, with_shape(weights, {units, 1, 1, depth}), 0);
    return reshape(builder_.call("CONV_2D", with(inputs, {0, 0, 0, 0, 1, 1, activation}),
                                 with_shape(result, {1, 1, rows, units})),
                   result);
  }

  size_t mean(size_t x, const Operation& mean) {
    const Value& input = subgraph_.operand(mean);
    const Value& result = subgraph_.result(mean);
    const auto in_floats = [&](size_t floats) {
      return builder_.call("MEAN", with({floats, builder_.integers(mean.axes)}, {1}),
                           {.shape = result.shape});
    };
    if (!result.quantization) return in_floats(x);
    // MEAN cannot change the scale, and a quantized one is not promised to round.
    if (input.shape.size() != 4 || result.shape != Shape{input.shape[0], 1, 1, input.shape[3]}) {
      const size_t floats = builder_.call("DEQUANTIZE", {x}, {.shape = input.shape});
      return builder_.call("QUANTIZE", {in_floats(floats)}, result);
    }
    const int64_t rows = input.shape[1];
    const int64_t columns = input.shape[2];
    const int64_t channels = input.shape[3];
    if (is_stored_alike(input, result)) {
      return builder_.call("AVERAGE_POOL_2D", with({x}, {0, 0, 0, 0, 1, 1, columns, rows, 0}),
                           result);
    }
    const Inputs inputs =
        layer_inputs(x, input.dtype, filled({DType::Int8}, {1, rows, columns, channels}, 1),
                     filled({DType::Int32}, {channels}, 0), {1.0F / (rows * columns)}, 3);
    return builder_.call("DEPTHWISE_CONV_2D", with(inputs, {0, 0, 0, 0, 1, 1, 1, 0}), result);
  }

  size_t softmax(size_t x, const Operation& softmax) {
    const Value& result = subgraph_.result(softmax);
    Inputs inputs{x, builder_.real(softmax.parameter)};
    if (softmax.axes[0] + 1 != std::ssize(result.shape)) inputs = with(inputs, softmax.axes);
    return builder_.call("SOFTMAX", inputs, result);
  }

  size_t pad(size_t x, const Operation& pad) {
    const Value& result = subgraph_.result(pad);
    Shape widths;
    for (size_t d = 0; d < pad.before.size(); ++d) {
      widths.insert(widths.end(), {pad.before[d], pad.after[d]});
    }
    const size_t table = builder_.integers(widths, 2);
    if (pad.parameter == stored_as(result, 0)) return builder_.call("PAD", {x, table}, result);
    const size_t fill = result.quantization ? builder_.integer(std::llround(pad.parameter))
                                            : builder_.real(pad.parameter);
    return builder_.call("PAD_V2", {x, table, fill}, result);
  }

  size_t upsample(size_t x, const Operation& upsample) {
    const Value& result = subgraph_.result(upsample);
    Inputs inputs = with({x}, {result.shape[2], result.shape[1]});
    inputs.push_back(channels_last());
    // NNAPI reads row floor(y * (1.0f / factor)), which is one short at y = factor = 41. Half-pixel
    // centres, which need a newer driver, keep clear of whole numbers.
    const auto is_exact = [](uint64_t factor) { return std::has_single_bit(factor); };
    if (!std::ranges::all_of(upsample.stride, is_exact)) {
      inputs.insert(inputs.end(), {builder_.boolean(false), builder_.boolean(true)});
    }
    return builder_.call("RESIZE_NEAREST_NEIGHBOR", inputs, result);
  }

  size_t channels_last() { return builder_.boolean(false); }

  /// Applies only the activation of `clamping`.
  size_t unclamped(const Operation& operation, const Clamping& clamping) {
    using enum OperationKind;
    const Value& result = subgraph_.result(operation);
    const auto activation = static_cast<int64_t>(clamping.activation);
    const size_t x = operand(operation.inputs[0]);
    const auto direct = [&](std::string_view name, const Inputs& parameters = {}) {
      Inputs inputs;
      for (const size_t input : operation.inputs) inputs.push_back(operand(input));
      inputs.insert(inputs.end(), parameters.begin(), parameters.end());
      return builder_.call(name, inputs, result);
    };
    const auto pool = [&](std::string_view name) {
      const Shape& kernel = operation.kernel;
      return direct(name, with(with_window({}, operation), {kernel[1], kernel[0], activation}));
    };
    switch (operation.kind) {
      case Conv: return conv(x, operation, activation);
      case Dense: return dense(x, operation, activation);
      case MatMul:
        builder_.model.feature_level = 6;
        return direct("BATCH_MATMUL", {builder_.boolean(false), builder_.boolean(false)});
      case MaxPool: return pool("MAX_POOL_2D");
      case AveragePool: return pool("AVERAGE_POOL_2D");
      case Mean: return mean(x, operation);
      case Softmax: return softmax(x, operation);
      case Add: return direct("ADD", {builder_.integer(activation)});
      case Subtract: return direct("SUB", {builder_.integer(activation)});
      case Multiply: return direct("MUL", {builder_.integer(activation)});
      case Divide: return direct("DIV", {builder_.integer(activation)});
      case Maximum: return direct("MAXIMUM");
      case Minimum: return direct("MINIMUM");
      case PRelu: return direct("PRELU");
      case Clamp:
        if (activation != 0) return direct(kActivations[activation].operation);
        // A result needs an operand of its own, even if nothing is done to it.
        return clamping.calls() > 0 ? x : reshape(x, result);
      case Sigmoid: return direct("LOGISTIC");
      case Tanh: return direct("TANH");
      case Exp: return direct("EXP");
      case Reshape: return reshape(x, result);
      case Transpose: return direct("TRANSPOSE", {builder_.integers(operation.axes)});
      case Concatenate: return direct("CONCATENATION", with({}, operation.axes));
      case Pad: return pad(x, operation);
      case Slice:
        return direct("SLICE",
                      {builder_.integers(operation.before), builder_.integers(result.shape)});
      case Upsample: break;
    }
    return upsample(x, operation);
  }

  const Subgraph& subgraph_;
  Builder builder_;
  std::vector<std::optional<size_t>> operands_;  // Of each value, once it is used.
};

}  // namespace

Model lower(const Subgraph& subgraph) { return Lowering(subgraph).run(); }

}  // namespace plait::codegen::nnapi
