#include "plait/ops/scan.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "plait/ir/recurrence.h"
#include "plait/ir/text.h"
#include "plait/ops/view.h"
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
    step.inputs.push_back(replacements[tensor] = placeholder(name, tensor->dtype, tensor->dims));
  }
  step.outputs = replace_tensors(step.outputs, std::move(replacements));
  return step;
}

/// A size has one value for the whole run, so no step can make its own.
void check_sizes(const Graph& step, uint64_t start, const Index& steps) {
  for (const Tensor& tensor : topological_order(step)) {
    for (const Var& size : tensor->sizes) {
      if (size.size()->turn > start) {
        fail(ErrorKind::Unsupported,
             "scan: the size '{}' depends on the data of a step, expected one shape for all steps",
             size.name());
      }
      if (size == draw_number() && steps != 1)
        fail(ErrorKind::Unsupported,
             "scan: its step draws random values, expected them from outside");
    }
  }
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
  const Dims dims{result_size(recurrence, dtype)};
  TensorNode node{.kind = TensorKind::Scan,
                  .name = kOp,
                  .dtype = dtype,
                  .shape = dims.room(),
                  .operands = operands,
                  .recurrence = std::make_shared<const Recurrence>(std::move(recurrence)),
                  .tag = {kOp},
                  .dims = dims};
  return {make_tensor(std::move(node)), positions};
}

/// The inputs of `step` are the states and then the rows, and its first outputs the next states. It
/// consists of the tensors that were made after its first input.
std::vector<Tensor> repeat(const Index& steps, const std::vector<Tensor>& initial,
                           const std::vector<Tensor>& sequences, const Graph& step,
                           bool is_conditional) {
  const std::vector<Tensor> captured = find_captured(step);
  check_sizes(closed(step, captured), step.inputs.front()->id, steps);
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
    Dims shape = step.outputs[i].tensor->dims;
    if (!is_state) shape.insert(shape.begin(), steps);
    results.push_back(define({"scan_result"}, shape, dtype, [&](const Indices& at) {
      Loop& loop = loops[dtype];
      if (!loop.tensor) loop = loop_for(dtype, recurrence, operands);
      const Slots slots = lay_out(*loop.tensor->recurrence)[loop.positions[i]];
      return read(loop.tensor,
                  {(is_state ? slots.before(steps) : slots.after(0)) + flatten(at, shape)});
    }));
  }
  return results;
}

std::vector<Tensor> placeholders(const char* name, const std::vector<Tensor>& like,
                                 size_t dropped_axes) {
  std::vector<Tensor> made;
  made.reserve(like.size());
  for (const Tensor& x : like) {
    made.push_back(
        placeholder(name + std::to_string(made.size()), x->dtype, entries(x->dims, dropped_axes)));
  }
  return made;
}

Step checked(Step next, const std::vector<Tensor>& states) {
  if (next.states.size() != states.size()) {
    fail(ErrorKind::Value, "scan: received {} next states from the step, expected {}",
         next.states.size(), states.size());
  }
  for (size_t i = 0; i < states.size(); ++i) {
    const Tensor& before = states[i];
    Tensor& after = next.states[i];
    if (after->dtype == before->dtype && may_equal(after->dims, before->dims)) {
      after = conformed(kOp, after, before->dims);
      continue;
    }
    fail(ErrorKind::Value, "scan: received {} of shape {} as a next state, expected {} of shape {}",
         name_of(after->dtype), to_string(after->dims), name_of(before->dtype),
         to_string(before->dims));
  }
  return next;
}

Scanned step_once(const StepFunction& step, const std::vector<Tensor>& initial,
                  std::vector<Tensor> rows) {
  for (Tensor& row : rows) row = slice(row, {Index(0)});
  Step next = checked(step(initial, rows), initial);
  for (Tensor& output : next.outputs) output = slice(output, {NewAxis{}});
  return {next.states, next.outputs};
}

}  // namespace

Scanned scan(const Index& steps, const StepFunction& step, const std::vector<Tensor>& initial,
             const std::vector<Tensor>& sequences, const Tensor& starts) {
  if (steps.is_constant()) check_at_least(kOp, "a length of", steps.constant(), 0);
  std::vector<Tensor> inputs = sequences;
  for (Tensor& sequence : inputs) {
    if (rank_of(sequence) > 0 && may_equal(sequence->dims[0], steps)) {
      sequence = conformed(kOp, sequence, joined(Dims{steps}, entries(sequence->dims, 1)));
      continue;
    }
    fail(ErrorKind::Value, "scan: received a sequence of shape {}, expected {} rows",
         to_string(sequence->dims), to_string(steps));
  }
  if (steps == 1 && !starts) return step_once(step, initial, inputs);

  const Tensor flag = placeholder("proceeds", DType::Bool, {});
  const std::vector<Tensor> states = placeholders("state", initial, 0);
  const std::vector<Tensor> rows = placeholders("row", inputs, 1);
  const Step next = checked(step(states, rows), initial);

  Graph graph{.inputs = joined(states, rows)};
  std::vector<Tensor> first = initial;
  std::vector<Tensor> results = joined(next.states, next.outputs);
  // The flag is also what a step with no other input starts from.
  const bool is_conditional = starts || next.proceeds || graph.inputs.empty();
  if (is_conditional) {
    const Tensor always = scalar(Scalar::from_int(DType::Bool, 1));
    graph.inputs.insert(graph.inputs.begin(), flag);
    first.insert(first.begin(), starts ? starts : always);
    results.insert(results.begin(), next.proceeds ? next.proceeds : always);
  }
  for (const Tensor& result : results) {
    graph.outputs.push_back({"result" + std::to_string(graph.outputs.size()), result});
  }
  results = repeat(steps, first, inputs, graph, is_conditional);
  return {entries(results, is_conditional ? 1 : 0, next.outputs.size()),
          entries(results, first.size())};
}

Tensor accumulate(const std::function<Tensor(const Tensor&, const Tensor&)>& combine,
                  const Tensor& first, const Tensor& rows) {
  const Tensor state = placeholders("state", {first}, 0)[0];
  const Tensor row = placeholders("row", {rows}, 1)[0];
  const Tensor next = combine(state, row);
  const Graph step{.inputs = {state, row}, .outputs = {{"result0", next}, {"result1", next}}};
  const Index steps = rows->dims[0];
  const Loop loop =
      loop_for(first->dtype, {steps, {Role::Carried, Role::Sliced}, step, false}, {first, rows});
  const Dims shape = joined(Dims{steps + 1}, first->dims);
  return define({"scan_result"}, shape, first->dtype, [&](const Indices& at) {
    return read(loop.tensor, {lay_out(*loop.tensor->recurrence)[0].before(0) + flatten(at, shape)});
  });
}

}  // namespace plait::ops
