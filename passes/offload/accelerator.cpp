// Checks that each primitive is whole, and gives it and each memory its C functions.
#include <algorithm>
#include <map>

#include "analysis/subexpressions.h"
#include "offload/symbols.h"
#include "plait/ir/error.h"

namespace plait::accelerator {
namespace {

using Parameter = ExternFunctionNode::Parameter;

bool reads(const Expr& expr, const Operand& operand) {
  return expr && !reads_of(expr, operand.symbol).empty();
}

void check_operand(const Primitive& primitive, const Operand& operand) {
  const auto is_in = [&](Expr Operand::* field) {
    return std::ranges::any_of(primitive.operands, [&](const Operand& user) {
      return user.role != Role::Result && primitive.passes(user) && reads(user.*field, operand);
    });
  };
  const bool is_meant = reads(primitive.result().body, operand) || is_in(&Operand::padding) ||
                        reads(primitive.accumulates, operand);
  if (operand.role <= Role::Table && !is_meant) {
    fail(ErrorKind::Value, "{} '{}': the result does not read it, so nothing gives it a value",
         operand.role == Role::Scalar ? "scalar" : "operand", operand.name());
  }
  const bool is_needed = operand.role == Role::Result || operand.role == Role::Table ||
                         reads(primitive.accumulates, operand) ||
                         (operand.role == Role::Tensor && !is_in(&Operand::body));
  if (is_needed && !primitive.passes(operand)) {
    fail(ErrorKind::Value, "call: received statements without ${}, expected it", operand.name());
  }
  if (operand.row_stride && std::ranges::count(primitive.passed, operand.row_stride.name()) == 0) {
    fail(ErrorKind::Value, "call: received statements without ${}, the row_stride of '{}'",
         operand.row_stride.name(), operand.name());
  }
}

void check_size(const Primitive& primitive, const Var& size) {
  const auto strides = std::ranges::count(primitive.operands, size, &Operand::row_stride);
  const auto mentions = [&](const Expr& expr) { return expr && depends_on(expr, size); };
  const bool is_used =
      std::ranges::any_of(primitive.limits, mentions, &Limit::condition) ||
      std::ranges::any_of(primitive.operands, [&](const Operand& operand) {
        return mentions(operand.body) || std::ranges::any_of(operand.shape, mentions);
      });
  if (strides > 1 || (strides == 1 && is_used)) {
    fail(ErrorKind::Value, "row_stride: '{}' has another use, expected a size of its own",
         size.name());
  }
  const bool is_needed = is_used || std::ranges::count(primitive.passed, size.name()) > 0;
  if (strides == 0 && is_needed && count_uses(primitive, size) == 0) {
    fail(ErrorKind::Value, "sizes: '{}' is in no operand's shape or subscript, so it has no value",
         size.name());
  }
}

void check(const Primitive& primitive) {
  if (!primitive.accumulates) fail(ErrorKind::Value, "result: it is missing");
  if (primitive.call.empty()) fail(ErrorKind::Value, "call: it is missing");
  for (const Operand& operand : primitive.operands) check_operand(primitive, operand);
  for (const Var& size : primitive.sizes) check_size(primitive, size);
}

Parameter parameter_for(const Primitive& primitive, const std::string& name) {
  const auto operand = std::ranges::find(primitive.operands, name, &Operand::name);
  if (operand == primitive.operands.end() || operand->memory) {
    return {name + '_', Passing::Value, DType::Int32};
  }
  const DType type = operand->symbol->dtype;
  if (operand->role == Role::Scalar) return {name + '_', Passing::Value, promoted(type)};
  const bool is_written = operand->role == Role::Result || operand->role == Role::Workspace;
  return {name + '_', is_written ? Passing::Writes : Passing::Reads, type, operand->alignment};
}

class Linker {
 public:
  explicit Linker(std::shared_ptr<const Device> device) : device_(std::move(device)) {}

  void link(Primitive& primitive) {
    std::vector<Parameter> parameters;
    parameters.reserve(primitive.passed.size());
    for (const std::string& name : primitive.passed) {
      parameters.push_back(parameter_for(primitive, name));
    }
    primitive.function = define("call_" + primitive.name, parameters, primitive.call);
    if (!primitive.wait.empty())
      primitive.wait_function = define("finish_" + primitive.name, {}, primitive.wait, true);
    for (Operand& operand : primitive.operands) {
      if (operand.memory) operand.memory = linked(operand.memory);
    }
  }

 private:
  ExternFunction define(const std::string& name, std::vector<Parameter> parameters,
                        const std::string& body, bool finishes = false) {
    if (std::ranges::count(names_, name) > 0) {
      fail(ErrorKind::Value, "{} have the name '{}'",
           name.starts_with("call_") ? "name: two primitives" : "memory: two memories",
           name.substr(name.find('_') + 1));
    }
    names_.push_back(name);
    return std::make_shared<const ExternFunctionNode>(
        ExternFunctionNode{"plait_" + name, std::move(parameters), body, device_, finishes});
  }

  std::shared_ptr<const Memory> linked(const std::shared_ptr<const Memory>& original) {
    if (const auto known = memories_.find(original); known != memories_.end()) return known->second;
    const auto transfer = [](Passing host) {
      std::vector<Parameter> parameters{{"host_", host}};
      for (const char* name : {"host_stride_", "offset_", "stride_", "rows_", "row_bytes_"}) {
        parameters.push_back({name, Passing::Value, DType::Int32});
      }
      return parameters;
    };
    Memory memory = *original;
    memory.load_function = define("load_" + memory.name, transfer(Passing::Reads), memory.load);
    memory.store_function = define("store_" + memory.name, transfer(Passing::Writes), memory.store);
    memory.wait_function = define("wait_" + memory.name, {}, memory.wait);
    return memories_[original] = std::make_shared<const Memory>(std::move(memory));
  }

  std::shared_ptr<const Device> device_;
  std::vector<std::string> names_;
  std::map<std::shared_ptr<const Memory>, std::shared_ptr<const Memory>> memories_;
};

}  // namespace

std::shared_ptr<const Accelerator> make_accelerator(Device device,
                                                    std::vector<Primitive> primitives) {
  Accelerator accelerator{std::make_shared<const Device>(std::move(device)), std::move(primitives)};
  if (accelerator.primitives.empty()) {
    fail(ErrorKind::Value, "accelerator '{}': received no primitives, expected at least one",
         accelerator.device->name);
  }
  Linker linker(accelerator.device);
  for (Primitive& primitive : accelerator.primitives) {
    try {
      check(primitive);
      linker.link(primitive);
    } catch (const Error& error) {
      fail(error.kind(), "primitive '{}': {}", primitive.name, error.what());
    }
  }
  return std::make_shared<const Accelerator>(std::move(accelerator));
}

}  // namespace plait::accelerator
