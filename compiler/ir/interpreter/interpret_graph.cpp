#include <algorithm>
#include <unordered_map>

#include "evaluator.h"
#include "plait/ir/error.h"
#include "plait/ir/interpreter.h"
#include "plait/ir/recurrence.h"

namespace plait {
namespace interpreter {
namespace {

using Values = std::unordered_map<Tensor, Array>;

Array copy_of(const Array& array) {
  Array copy = Array::allocate(array.dtype, array.shape);
  std::copy_n(array.data.get(), array.bytes(), copy.data.get());
  return copy;
}

/// The row-major position of `user`'s subscripts in `target`.
std::function<int64_t()> locate(Evaluator& evaluator, const Tensor& user, const Tensor& target,
                                const std::vector<Index>& subscripts) {
  std::vector<Formula<int64_t>*> formulas;
  for (const Index& index : subscripts) formulas.push_back(evaluator.prepare(index));
  return [user, target, formulas] {
    int64_t position = 0;
    for (size_t axis = 0; axis < formulas.size(); ++axis) {
      const int64_t index = (*formulas[axis])();
      const int64_t extent = target->shape[axis];
      if (index < 0 || index >= extent) {
        fail(ErrorKind::Index,
             "'{}': the index {} is out of range on axis {} of '{}', expected one in [0, {})",
             user->name, index, axis, target->name, extent);
      }
      position = (position * extent) + index;
    }
    return position;
  };
}

Scalar combined(Op op, Scalar old, Scalar value) {
  return apply(op, literal(old), literal(value))->value;  // This way takes a half too.
}

Array zeros_like(const Tensor& tensor) {
  Array array = Array::allocate(tensor->dtype, tensor->shape);
  std::fill_n(array.data.get(), array.bytes(), std::byte{0});
  return array;
}

Array evaluate_scan(const Tensor& scan, const Values& values) {
  const auto& [steps, roles, step, is_conditional] = *scan->recurrence;
  const size_t carried = scan->recurrence->carried();
  const std::vector<Slots> layout = lay_out(*scan->recurrence);
  Array result = Array::allocate(scan->dtype, scan->shape);
  const auto keep = [&](const Array& value, const Index& offset) {
    if (value.dtype != result.dtype) return;
    std::copy_n(value.data.get(), value.bytes(),
                result.data.get() + (offset.constant() * byte_size(value.dtype)));
  };
  std::vector<Array> inputs;
  for (const Tensor& operand : scan->operands) inputs.push_back(values.at(operand));
  for (size_t i = 0; i < carried; ++i) keep(inputs[i], layout[i].before(0));
  for (int64_t t = 0; t < steps.constant(); ++t) {
    for (size_t i = 0; i < roles.size(); ++i) {
      if (roles[i] != Role::Sliced) continue;
      const Tensor& row = step.inputs[i];
      const std::shared_ptr<std::byte>& rows = values.at(scan->operands[i]).data;
      inputs[i] = {row->dtype, row->shape, {rows, rows.get() + (t * row->bytes())}};
    }
    const bool is_skipped = is_conditional && inputs[0].get(0).as_int() == 0;
    std::vector<Array> outputs = is_skipped ? std::vector<Array>() : interpret(step, inputs);
    for (size_t i = 0; i < layout.size(); ++i) {
      if (is_skipped)
        outputs.push_back(i < carried ? inputs[i] : zeros_like(step.outputs[i].tensor));
      keep(outputs[i], layout[i].after(t));
    }
    std::copy_n(outputs.begin(), carried, inputs.begin());
  }
  return result;
}

Array evaluate(const Tensor& tensor, const Values& values) {
  if (tensor->kind == TensorKind::Constant) return tensor->data;
  if (tensor->kind == TensorKind::Input) {
    fail(ErrorKind::Value, "the placeholder '{}' is used, but is not among the inputs",
         tensor->name);
  }
  if (tensor->kind == TensorKind::Scan) return evaluate_scan(tensor, values);
  if (tensor->kind == TensorKind::Extern) {
    std::vector<Array> arguments;
    for (const Tensor& operand : tensor->operands) arguments.push_back(values.at(operand));
    arguments.push_back(Array::allocate(tensor->dtype, tensor->shape));
    interpret(*tensor->kernel, arguments);
    return arguments.back();
  }
  Evaluator evaluator("'" + tensor->name + "'", [&](const Expr& read) {
    ensure(read->kind == ExprKind::Read, "a graph holds no loads");
    return [array = values.at(read->tensor),
            position = locate(evaluator, tensor, read->tensor, read->indices)] {
      return array.get(position());
    };
  });

  const bool is_update = tensor->kind == TensorKind::Update;
  Array result =
      is_update ? copy_of(values.at(tensor->base)) : Array::allocate(tensor->dtype, tensor->shape);
  const auto position = is_update ? locate(evaluator, tensor, tensor->base, tensor->destination)
                                  : [next = int64_t{0}]() mutable { return next++; };
  Formula<Scalar>& body = *evaluator.prepare(tensor->body);
  evaluator.repeat(tensor->axes, [&] {
    const Scalar value = body();
    const int64_t at = position();
    result.set(at, tensor->combine ? combined(*tensor->combine, result.get(at), value) : value);
  })();
  return result;
}

}  // namespace
/// Puts the value of each size in its place, which leaves a graph of fixed shapes.
std::vector<Array> interpret_at_sizes(const Graph& graph, const std::vector<Array>& inputs) {
  Substitution given{{draw_number(), 0}, {seed_number(), 0}};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Dims& dims = graph.inputs[i]->dims;
    for (size_t axis = 0; axis < std::min(dims.size(), inputs[i].shape.size()); ++axis) {
      const VarSet& sizes = dims[axis].sizes();
      if (sizes.size() == 1 && dims[axis] == sizes[0])
        given.emplace_back(sizes[0], inputs[i].shape[axis]);
    }
  }
  const Graph fixed = replace_sizes(graph, given);
  if (const std::vector<Var> left = sizes_in(fixed); !left.empty()) {
    fail(ErrorKind::Unsupported, "the interpreter needs an input to give the size '{}'",
         left[0].name());
  }
  return interpret(fixed, inputs);
}

}  // namespace interpreter

std::vector<Array> interpret(const Graph& graph, const std::vector<Array>& inputs) {
  interpreter::require_input_count(inputs.size(), graph.inputs.size());
  if (!sizes_in(graph).empty()) return interpreter::interpret_at_sizes(graph, inputs);
  interpreter::Values values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = graph.inputs[i];
    interpreter::require_input(input->name, inputs[i], input->dtype, input->shape);
    values[input] = inputs[i];
  }
  for (const Tensor& tensor : topological_order(graph)) {
    if (!values.contains(tensor)) values.emplace(tensor, interpreter::evaluate(tensor, values));
  }
  std::vector<Array> outputs;
  for (const Output& output : graph.outputs) outputs.push_back(values.at(output.tensor));
  return outputs;
}

}  // namespace plait
