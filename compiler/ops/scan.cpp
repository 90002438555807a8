#include "plait/ops/scan.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "plait/ir/recurrence.h"
#include "replace.h"
#include "support.h"

namespace plait::ops {
namespace {

constexpr const char* kOp = "scan";

/// The older tensors that the step reads. Constants are not among them: in the step they can be
/// folded and packed.
std::vector<Tensor> find_captured(const Graph& step) {
  std::vector<Tensor> captured;
  std::vector<Tensor> pending;
  std::unordered_set<Tensor> seen;
  for (const Output& output : step.outputs) pending.push_back(output.tensor);
  while (!pending.empty()) {
    const Tensor tensor = std::move(pending.back());
    pending.pop_back();
    if (!tensor->depends_on_input || !seen.insert(tensor).second) continue;
    if (tensor->id < step.inputs.front()->id) {
      captured.push_back(tensor);
    } else {
      pending.insert(pending.end(), tensor->producers.begin(), tensor->producers.end());
    }
  }
  return captured;
}

/// `step` with one more input in the place of each of `captured`.
Graph closed(Graph step, const std::vector<Tensor>& captured) {
  std::unordered_map<Tensor, Tensor> replacements;
  for (const Tensor& tensor : captured) {
    const std::string name = "outer" + std::to_string(replacements.size());
    step.inputs.push_back(replacements[tensor] = placeholder(name, tensor->dtype, tensor->shape));
  }
  step.outputs = replace_tensors(step.outputs, std::move(replacements));
  return step;
}

/// A Scan, and for each output of the step that it was made from, which of its own that became.
struct Loop {
  Tensor tensor;
  std::vector<size_t> positions;
};

/// Keeps the results of one dtype. A state that is also wanted from each step is stored once.
Loop loop_for(DType dtype, Recurrence recurrence, const std::vector<Tensor>& operands) {
  const size_t carried = recurrence.carried();
  std::vector<Output> kept;
  std::vector<size_t> positions;
  for (const Output& output : recurrence.step.outputs) {
    const bool is_state = positions.size() < carried;
    size_t position = kept.size();
    if (!is_state && !recurrence.is_conditional && output.tensor->dtype == dtype) {
      position = std::ranges::find(kept, output.tensor, &Output::tensor) - kept.begin();
      if (position < carried) recurrence.roles[position] = Role::Stacked;
    }
    if (position == kept.size() && (is_state || output.tensor->dtype == dtype))
      kept.push_back(output);
    positions.push_back(position);
  }
  recurrence.step.outputs = std::move(kept);
  TensorNode node{.kind = TensorKind::Scan,
                  .name = kOp,
                  .dtype = dtype,
                  .shape = {result_size(recurrence, dtype)},
                  .operands = operands,
                  .recurrence = std::make_shared<const Recurrence>(std::move(recurrence)),
                  .tag = {kOp}};
  return {make_tensor(std::move(node)), positions};
}

}  // namespace

std::vector<Tensor> scan(int64_t steps, const std::vector<Tensor>& initial,
                         const std::vector<Tensor>& sequences, const Graph& step,
                         bool is_conditional) {
  check_at_least(kOp, "steps", steps, 0);
  check_at_least(kOp, "the number of inputs", std::ssize(step.inputs), 1);
  check_at_least(kOp, "the number of outputs", std::ssize(step.outputs), std::ssize(initial));
  const std::vector<Tensor> captured = find_captured(step);
  Recurrence recurrence{steps, {}, closed(step, captured), is_conditional};
  std::vector<Tensor> operands;
  const auto add_operands = [&](const std::vector<Tensor>& tensors, Role role) {
    operands.insert(operands.end(), tensors.begin(), tensors.end());
    recurrence.roles.resize(operands.size(), role);
  };
  add_operands(initial, Role::Carried);
  add_operands(sequences, Role::Sliced);
  add_operands(captured, Role::Whole);

  std::map<DType, Loop> loops;
  std::vector<Tensor> results;
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const bool is_state = i < initial.size();
    if (is_state && steps == 0) {
      results.push_back(initial[i]);
      continue;
    }
    const DType dtype = step.outputs[i].tensor->dtype;
    Shape shape = step.outputs[i].tensor->shape;
    if (!is_state) shape.insert(shape.begin(), steps);
    results.push_back(define({"scan_result"}, shape, dtype, [&](const Indices& at) {
      Loop& loop = loops[dtype];
      if (!loop.tensor) loop = loop_for(dtype, recurrence, operands);
      const Slots slots = lay_out(*loop.tensor->recurrence)[loop.positions[i]];
      return read(loop.tensor, {slots.after(is_state ? steps - 1 : 0) + flatten(at, shape)});
    }));
  }
  return results;
}

}  // namespace plait::ops
