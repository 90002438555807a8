#include "hailo/operators.h"

#include <fmt/format.h>

#include <algorithm>

namespace plait::codegen::hailo {
namespace {

bool mixes_frames(const Subgraph& subgraph, const Operation& operation) {
  const int64_t frames = subgraph.result(operation).shape[0];
  const bool has_weights =
      operation.kind == OperationKind::Conv || operation.kind == OperationKind::Dense;
  for (const size_t input : operation.inputs) {
    const Value& operand = subgraph.values[input];
    if (operand.data ? !has_weights && operand.shape[0] != 1 : operand.shape[0] != frames) {
      return true;
    }
  }
  switch (operation.kind) {
    case OperationKind::Mean:
    case OperationKind::Softmax:
    case OperationKind::Concatenate: return std::ranges::count(operation.axes, 0) != 0;
    case OperationKind::Pad: return operation.before[0] != 0 || operation.after[0] != 0;
    default: return false;
  }
}

std::optional<std::string> refusal_by_kind(const Subgraph& subgraph, const Operation& operation) {
  const Shape& operand = subgraph.operand(operation).shape;
  const Shape& result = subgraph.result(operation).shape;
  const auto is_constant = [&](size_t input) { return subgraph.values[input].data.has_value(); };
  switch (operation.kind) {
    case OperationKind::MatMul: return "Hailo multiplies only by constant matrices";
    case OperationKind::Transpose:
      return "the CPU transposes for nothing as it reads or writes a stream";
    case OperationKind::MaxPool:
    case OperationKind::AveragePool:
      if (std::ranges::max(operation.dilation) > 1) return "Hailo's pools are not dilated";
      break;
    case OperationKind::Softmax:
      if (result.size() != 2) return "Hailo takes the softmax only of a vector";
      break;
    case OperationKind::Reshape:
      // A stream has no axes but rows, columns and channels, and cannot regroup those.
      if (result.size() != 2 &&
          (operand.size() != 2 || (result[1] != operand[1] && result[3] != operand[1]))) {
        return "Hailo reshapes only to a vector, or from one to a pixel";
      }
      break;
    case OperationKind::Concatenate:
      if (std::ranges::any_of(operation.inputs, is_constant)) return "Hailo joins no constants";
      break;
    default: break;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> refusal(const Subgraph& subgraph, const Operation& operation) {
  std::vector<size_t> values = operation.inputs;
  values.push_back(operation.output);
  for (const size_t index : values) {
    const Value& value = subgraph.values[index];
    if (!value.data && value.shape.size() != 2 && value.shape.size() != 4) {
      return fmt::format("it has the shape {}, and Hailo takes 2 axes or 4",
                         to_string(value.shape));
    }
  }
  if (mixes_frames(subgraph, operation)) {
    return "it works across the first axis, and Hailo takes one frame at a time";
  }
  return refusal_by_kind(subgraph, operation);
}

Subgraph one_frame(Subgraph subgraph) {
  for (Value& value : subgraph.values) {
    if (!value.data) value.shape[0] = 1;
  }
  return subgraph;
}

}  // namespace plait::codegen::hailo
