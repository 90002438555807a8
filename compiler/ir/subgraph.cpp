#include "plait/ir/subgraph.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace plait {

std::string_view name_of(OperationKind kind) {
  static constexpr std::array kNames{
      "conv",    "dense",     "matmul",      "max_pool", "average_pool", "mean",
      "softmax", "add",       "subtract",    "multiply", "divide",       "maximum",
      "minimum", "prelu",     "clamp",       "sigmoid",  "tanh",         "exp",
      "reshape", "transpose", "concatenate", "pad",      "slice",        "upsample"};
  return kNames.at(static_cast<size_t>(kind));
}

bool Operation::is_clamped() const { return std::isfinite(low) || std::isfinite(high); }

size_t Subgraph::add(Value value) {
  values.push_back(std::move(value));
  return values.size() - 1;
}

bool is_depthwise(const Subgraph& subgraph, const Operation& conv) {
  const Shape& weights = subgraph.operand(conv, 1).shape;
  return conv.groups > 1 && element_count(weights) == weights[0] * element_count(conv.kernel);
}

std::vector<double> weight_scales(const Subgraph& subgraph, const Operation& layer) {
  const double ratio =
      subgraph.result(layer).quantization->scale / subgraph.operand(layer).quantization->scale;
  std::vector<double> scales;
  for (size_t i = 0; i < layer.multipliers.size(); ++i) {
    scales.push_back(ratio * std::ldexp(static_cast<double>(layer.multipliers[i]),
                                        static_cast<int>(layer.shifts[i]) - 31));
  }
  return scales;
}

Array transposed(const Array& array, const std::vector<int64_t>& axes) {
  if (std::ranges::is_sorted(axes)) return array;
  Shape steps(axes.size(), byte_size(array.dtype));
  for (size_t d = axes.size() - 1; d > 0; --d) steps[d - 1] = steps[d] * array.shape[d];
  Shape shape;
  for (const int64_t axis : axes) shape.push_back(array.shape[axis]);

  Array result = Array::allocate(array.dtype, shape);
  const int64_t width = steps.back();
  Shape at(axes.size(), 0);
  const std::byte* source = array.data.get();
  for (int64_t offset = 0, end = result.bytes(); offset < end; offset += width) {
    std::copy_n(source, width, result.data.get() + offset);
    for (size_t d = axes.size(); d-- > 0;) {
      if (at[d] + 1 < shape[d]) {
        ++at[d];
        source += steps[axes[d]];
        break;
      }
      source -= at[d] * steps[axes[d]];
      at[d] = 0;
    }
  }
  return result;
}

std::string to_string(const Subgraph& subgraph) {
  std::string text = fmt::format("inputs v{}\n", fmt::join(subgraph.inputs, ", v"));
  for (const Operation& operation : subgraph.operations) {
    const Value& result = subgraph.result(operation);
    text += fmt::format("v{}: {}[{}] = {}(v{})", operation.output, name_of(result.dtype),
                        fmt::join(result.shape, ", "), name_of(operation.kind),
                        fmt::join(operation.inputs, ", v"));
    const auto list = [&](const char* name, const Shape& values, int64_t usual) {
      if (std::ranges::count(values, usual) == std::ssize(values)) return;
      text += fmt::format(" {}=[{}]", name, fmt::join(values, ", "));
    };
    list("kernel", operation.kernel, 1);
    list("stride", operation.stride, 1);
    list("dilation", operation.dilation, 1);
    list("before", operation.before, 0);
    list("after", operation.after, 0);
    list("groups", {operation.groups}, 1);
    list("axes", operation.axes, -1);
    if (operation.is_clamped())
      text += fmt::format(" clamp=[{}, {}]", operation.low, operation.high);
    text += '\n';
  }
  return text + fmt::format("outputs v{}\n", fmt::join(subgraph.outputs, ", v"));
}

}  // namespace plait
