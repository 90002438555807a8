// What NNAPI cannot be given. The rules are those of NeuralNetworksTypes.h, and those that its
// reference kernels add, such as the limit on padding.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "nnapi/model.h"

namespace plait::codegen::nnapi {
namespace {

using Refusal = std::optional<std::string>;

constexpr size_t kMaxRank = 4;
constexpr int64_t kMaxBytes = std::numeric_limits<int32_t>::max();

float scale_of(const Value& value) { return static_cast<float>(value.quantization->scale); }

bool is_dilated(const Operation& operation) {
  return std::ranges::any_of(operation.dilation, [](int64_t gap) { return gap != 1; });
}

Refusal size_refusal(const Value& value) {
  if (value.shape.size() > kMaxRank) {
    return fmt::format("it has {} axes, and NNAPI takes {}", value.shape.size(), kMaxRank);
  }
  if (value.bytes() > kMaxBytes) {
    return fmt::format("it has a tensor of {} bytes, and NNAPI takes {}", value.bytes(), kMaxBytes);
  }
  return {};
}

Refusal padding_refusal(const Operation& window) {
  for (size_t d = 0; d < window.kernel.size(); ++d) {
    const int64_t gap = window.dilation.empty() ? 1 : window.dilation[d];
    const int64_t span = ((window.kernel[d] - 1) * gap) + 1;
    const int64_t padding = std::max(window.before[d], window.after[d]);
    if (padding >= span) {
      return fmt::format("it pads by {}, and NNAPI takes less than the window's {}", padding, span);
    }
  }
  return {};
}

Refusal layer_refusal(const Subgraph& subgraph, const Operation& layer) {
  const std::optional<Quantization>& weights = subgraph.operand(layer, 1).quantization;
  if (layer.multipliers.size() > 1 && weights && weights->zero_point != 0) {
    return "its weights have a zero point and a scale for each channel, and NNAPI takes only one "
           "of the two";
  }
  if (layer.kind == OperationKind::Dense) return {};
  if (layer.groups > 1 && !is_depthwise(subgraph, layer) && is_dilated(layer)) {
    return "it has groups and a dilation, and NNAPI takes only one of the two";
  }
  return padding_refusal(layer);
}

Refusal requantization_refusal(const Value& x, const Value& result) {
  if (is_stored_alike(x, result)) return {};
  return "it changes the scale or the zero point, and NNAPI keeps them";
}

/// NNAPI fixes how a bounded function's result is quantized. `zero_point` is that of an int8.
Refusal bounded_refusal(const Value& result, int steps, int64_t zero_point) {
  if (!result.quantization) return {};
  if (result.dtype == DType::UInt8) zero_point += 128;
  if (scale_of(result) == 1.0F / steps && result.quantization->zero_point == zero_point) return {};
  return fmt::format("its result has scale {} and zero point {}, and NNAPI takes 1/{} and {}",
                     scale_of(result), result.quantization->zero_point, steps, zero_point);
}

Refusal arithmetic_refusal(const Subgraph& subgraph, const Operation& operation) {
  if (!subgraph.result(operation).quantization) return {};
  const float left = scale_of(subgraph.operand(operation, 0));
  const float right = scale_of(subgraph.operand(operation, 1));
  // Both end with a multiplier that must be under 1. A sum is first scaled up by 2^19 or more.
  const float least = operation.kind == OperationKind::Multiply
                          ? left * right
                          : std::ldexp(std::max(left, right), -19);
  const float scale = scale_of(subgraph.result(operation));
  if (scale > least) return {};
  return fmt::format("its result has scale {}, and NNAPI takes more than {}", scale, least);
}

}  // namespace

bool is_stored_alike(const Value& a, const Value& b) {
  if (!a.quantization || !b.quantization) return a.dtype == b.dtype;
  return a.dtype == b.dtype && scale_of(a) == scale_of(b) &&
         a.quantization->zero_point == b.quantization->zero_point;
}

Refusal refusal(const Subgraph& subgraph, const Operation& operation) {
  const Value& x = subgraph.operand(operation);
  const Value& result = subgraph.result(operation);
  for (const size_t input : operation.inputs) {
    if (Refusal reason = size_refusal(subgraph.values[input])) return reason;
  }
  if (Refusal reason = size_refusal(result)) return reason;

  using enum OperationKind;
  switch (operation.kind) {
    case Conv:
    case Dense: return layer_refusal(subgraph, operation);
    case MaxPool:
    case AveragePool:
      if (is_dilated(operation)) return "it has a dilation, and NNAPI's pools have none";
      if (Refusal reason = padding_refusal(operation)) return reason;
      return requantization_refusal(x, result);
    case Clamp: return requantization_refusal(x, result);
    case Softmax:
      if (static_cast<float>(operation.parameter) > 0) return bounded_refusal(result, 256, -128);
      return fmt::format("it scales its input by {}, and NNAPI takes more than 0",
                         operation.parameter);
    case Sigmoid: return bounded_refusal(result, 256, -128);
    case Tanh: return bounded_refusal(result, 128, 0);
    case Exp: return result.quantization ? "it is quantized, and NNAPI takes floats" : Refusal();
    case Add:
    case Subtract:
    case Multiply: return arithmetic_refusal(subgraph, operation);
    case MatMul:
    case Mean:
    case Divide:
    case Maximum:
    case Minimum:
    case PRelu:
    case Reshape:
    case Transpose:
    case Concatenate:
    case Pad:
    case Slice:
    case Upsample: break;
  }
  return {};
}

}  // namespace plait::codegen::nnapi
