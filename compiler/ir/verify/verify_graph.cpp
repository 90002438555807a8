#include <string_view>
#include <unordered_set>

#include "bounds.h"
#include "plait/ir/error.h"
#include "plait/ir/recurrence.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/verify.h"

namespace plait {

void verify(const Graph& graph) {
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
