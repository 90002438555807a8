#include <algorithm>
#include <set>

#include "vulkan/rules.h"

namespace plait::codegen::tosa {
namespace {

void check_tensor(const Tensor& tensor) {
  const auto& [dtype, shape] = tensor.type;
  require(dtype == DType::Bool || dtype == DType::Int8 || dtype == DType::Int32 ||
              dtype == DType::Float32,
          "received a tensor of {}, expected bool, int8, int32 or float32", name_of(dtype));
  require(!shape.empty() && std::ranges::min(shape) > 0,
          "received a tensor of shape {}, expected an axis, and none that is empty",
          plait::to_string(shape));
  require_limit("the number of axes", std::ssize(shape), 6);
  require_limit("a tensor's size in bytes", element_count(shape) * byte_size(dtype), INT32_MAX);
  if (tensor.data) {
    const Type held{tensor.data->dtype, tensor.data->shape};
    require(held == tensor.type, "received data of {}, expected {}", to_string(held),
            to_string(tensor.type));
  }
  require(!tensor.is_literal || (tensor.data && shape.size() == 1),
          "received a literal that is not a constant with one axis");
}

void check_instruction(const Graph& graph, const Instruction& instruction) {
  const Rule rule = rule_of(instruction.opcode);
  const Type& declared = graph.tensors[instruction.result].type;
  try {
    Operands operands(graph, instruction);
    const Type expected = rule.result(operands, declared.dtype);
    require(!operands.are_left(), "received too many operands");
    require(declared == expected, "received a result of {}, expected {}", to_string(declared),
            to_string(expected));
  } catch (Violation& violation) {
    if (!violation.is_limit) {
      violation.message =
          fmt::format("%{} = {}: {}", instruction.result, rule.name, violation.message);
    }
    throw;
  }
}

void check(const Graph& graph) {
  std::set<Id> defined;
  const auto define = [&](Id id) {
    require(id < graph.tensors.size(), "%{} is not a tensor", id);
    require(defined.insert(id).second, "%{} is defined twice", id);
  };
  for (Id id = 0; id < graph.tensors.size(); ++id) {
    check_tensor(graph.tensors[id]);
    if (graph.tensors[id].data) define(id);
  }
  std::ranges::for_each(graph.inputs, define);

  std::set<Id> results;
  for (const Instruction& instruction : graph.instructions) {
    for (const Operand& operand : instruction.operands) {
      if (const Id* id = std::get_if<Id>(&operand)) {
        require(defined.contains(*id), "%{} is read before it is defined", *id);
      }
    }
    define(instruction.result);
    check_instruction(graph, instruction);
    results.insert(instruction.result);
  }

  require(!graph.outputs.empty(), "received no outputs");
  // Given one value for two outputs, Arm's emulation layer fills only the last.
  for (const Id output : graph.outputs) {
    require(results.erase(output) == 1, "the output %{} is not a result of its own", output);
  }
}

}  // namespace

std::optional<Violation> verify(const Graph& graph) {
  try {
    check(graph);
  } catch (const Violation& violation) {
    return violation;
  }
  return std::nullopt;
}

}  // namespace plait::codegen::tosa
