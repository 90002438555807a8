#include <string_view>
#include <unordered_set>

#include "bounds.h"
#include "plait/ir/error.h"
#include "plait/ir/recurrence.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/verify.h"

namespace plait {
namespace {

void verify_state(const Graph& graph) {
  const size_t count = graph.initial_state.size();
  if (count > graph.inputs.size() || count > graph.outputs.size()) {
    fail(ErrorKind::Value, "received {} hidden variables, expected an input and an output for each",
         count);
  }
  for (size_t i = 0; i < count; ++i) {
    const Tensor& current = graph.inputs[graph.inputs.size() - count + i];
    const auto require_type = [&](std::string_view role, const auto& value) {
      if (value.dtype == current->dtype && value.shape == current->shape) return;
      fail(ErrorKind::Value,
           "variable '{}': its {} value is {} of shape {}, expected {} of shape {}", current->name,
           role, name_of(value.dtype), to_string(value.shape), name_of(current->dtype),
           to_string(current->shape));
    };
    if (!current->dims.is_fixed()) continue;  // Binding its sizes makes them fit.
    require_type("initial", graph.initial_state[i]);
    require_type("next", *graph.outputs[graph.outputs.size() - count + i].tensor);
  }
}

}  // namespace

void verify(const Graph& graph) {
  verify_state(graph);
  std::unordered_set<std::string_view> names;
  for (const Tensor& input : graph.inputs) {
    if (input->kind != TensorKind::Input) {
      fail(ErrorKind::Value, "input '{}': received a {}, expected a placeholder", input->name,
           input->kind == TensorKind::Constant ? "constant" : "computed tensor");
    }
    if (!names.insert(input->name).second) {
      fail(ErrorKind::Value, "received two inputs named '{}', expected distinct names",
           input->name);
    }
  }
  names.clear();
  for (const Output& output : graph.outputs) {
    if (!names.insert(output.name).second) {
      fail(ErrorKind::Value, "received two outputs named '{}', expected distinct names",
           output.name);
    }
  }

  const std::unordered_set<Tensor> inputs(graph.inputs.begin(), graph.inputs.end());
  for (const Tensor& tensor : topological_order(graph)) {
    if (tensor->kind == TensorKind::Input && !inputs.contains(tensor)) {
      fail(ErrorKind::Value, "the placeholder '{}' is used, but is not among the inputs",
           tensor->name);
    }
    if (tensor->recurrence) verify(tensor->recurrence->step);
    if (!tensor->body) continue;
    for (const Expr& reduction : find_all(tensor->body, ExprKind::Reduce)) {
      element_count(extents_of(reduction->axes));
    }
    verifier::prove_in_bounds(tensor);
  }
}

}  // namespace plait
