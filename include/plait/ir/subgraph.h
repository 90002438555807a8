// What a runtime such as NNAPI is handed: whole operators, in no vendor's terms.
//
//   v3: float32[1, 8, 8, 16] = conv(v0, v1, v2) kernel=[3, 3] before=[1, 1] clamp=[0, 6]
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/ir/array.h"

namespace plait {

/// Float32, or else Int8 or UInt8 with a quantization. A quantized layer's weights are Int8, with
/// a zero point but no scale of their own (see weight_scales), and its bias is Int32. There is at
/// least one axis, and none is empty.
struct Value {
  DType dtype = DType::Float32;
  Shape shape;
  std::optional<Quantization> quantization;
  std::optional<Array> data;  // Of a constant.

  int64_t bytes() const { return element_count(shape) * byte_size(dtype); }
};

/// Images have four axes, in the runtime's layout. Activations in one operation have one type.
enum class OperationKind : uint8_t {
  Conv,         // (x, weights, bias). Constant weights, OHWI or OIHW; I is one group's channels.
  Dense,        // (x[M, K], weights[N, K], bias[N]). Constant weights.
  MatMul,       // (a[..., M, K], b[..., K, N]), with equal leading axes. Floats only.
  MaxPool,      // Padding never wins.
  AveragePool,  // Padding is left out of the count.
  Mean,         // Over `axes`, which stay, with an extent of 1.
  Softmax,      // Of `parameter` times x, along axes[0].
  // Operands have the result's rank, and broadcast along axes of extent 1. One may be constant.
  Add,
  Subtract,
  Multiply,
  Divide,  // Floats only, as are the next three.
  Maximum,
  Minimum,
  PRelu,  // (x, slope), where x has the result's shape and the slope is constant.
  Clamp,  // Only applies `low` and `high`.
  Sigmoid,
  Tanh,
  Exp,
  // These keep the quantization, which is the same for every operand.
  Reshape,
  Transpose,    // Axis d of the result is axes[d] of the operand.
  Concatenate,  // Along axes[0]. Operands may be constant.
  Pad,          // By `before` and `after` on each axis, with `parameter` as it is stored.
  Slice,        // From `before` on each axis, without gaps.
  Upsample,     // Repeats each row of an image stride[0] times, and each column stride[1] times.
};
std::string_view name_of(OperationKind kind);

struct Operation {
  OperationKind kind = OperationKind::Clamp;
  std::vector<size_t> inputs;  // In Subgraph::values.
  size_t output = 0;
  /// Bounds on the result as it is stored. Only Conv, Dense, AveragePool, Add, Subtract, Multiply
  /// and Clamp have any. A quantized type's whole range counts as none, and stays infinite.
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  /// A window has rows, then columns. Its last position may leave some of the input, or of the
  /// padding, unread.
  Shape kernel, stride, dilation, before, after;
  int64_t groups = 1;
  std::vector<int64_t> axes;
  double parameter = 0;
  /// A quantized Conv or Dense scales a sum by multiplier * 2^(shift - 31), with TFLite's two
  /// roundings. There is one pair, or one for each output channel.
  std::vector<int64_t> multipliers, shifts;

  bool is_clamped() const;
};

struct Subgraph {
  std::vector<Value> values;
  std::vector<Operation> operations;  // Producers first. Each is needed.
  /// Distinct values. Operations make the outputs, and may also read them.
  std::vector<size_t> inputs, outputs;

  const Value& operand(const Operation& operation, size_t position = 0) const {
    return values[operation.inputs[position]];
  }
  const Value& result(const Operation& operation) const { return values[operation.output]; }
  size_t add(Value value);
};

/// Whether each output channel of a Conv reads one of several input channels.
bool is_depthwise(const Subgraph& subgraph, const Operation& conv);
/// What a step of a quantized layer's weights stands for: one, or one for each output channel.
std::vector<double> weight_scales(const Subgraph& subgraph, const Operation& layer);
/// Axis d of the result is axes[d] of `array`.
Array transposed(const Array& array, const std::vector<int64_t>& axes);
std::string to_string(const Subgraph& subgraph);

/// What a runtime declares to `delegate`.
struct Runtime {
  std::string name;
  bool is_channels_last = true;
  /// Why it does not take an operation, as in "it has 5 axes, and NNAPI takes 4", or else nothing.
  /// The answer must also hold once the axes of an image are reordered, or a clamp is merged in.
  /// Whatever it says, it may be given a Transpose or a Reshape between two layouts.
  std::function<std::optional<std::string>(const Subgraph&, const Operation&)> refusal;
  /// Its vendor's compiler does the quantizing, so it is given floats even for a quantized model.
  bool takes_only_floats = false;
  /// What such a runtime's buffers hold. Unless that is Float32, scales arrive at run time.
  DType edge_dtype = DType::Float32;
  /// Its buffers' strides arrive at run time. They are then NCHW or NC in the subgraph.
  bool has_strided_edges = false;
  /// One buffer can serve several subgraphs.
  bool shares_edges = false;
  /// How many subgraphs a device holds at once, if it has a limit.
  std::optional<size_t> most_subgraphs;
};

/// A buffer that the device and the CPU both reach. `value` is how the subgraphs see it.
struct Edge {
  std::string tensor;  // The model's name for what it holds. It is the user's text.
  Value value;
  DType stored = DType::Float32;
  bool is_device_output = false;  // Or else the CPU writes it.
};

/// The device's share of a model. Subgraphs run one after another, with CPU code between.
struct DevicePlan {
  struct Part {
    Subgraph subgraph;
    std::vector<size_t> inputs, outputs;  // The edge of each of the subgraph's.
  };
  std::vector<Edge> edges;
  std::vector<Part> parts;
  /// Above 1 only if the model keeps that many frames apart, along the first axis of every edge.
  int64_t frames = 1;
};

}  // namespace plait
