// What a graph is made of and what it compiles to, as tuples that plait._html names.
#include "plait/driver/explain.h"

#include <unordered_map>

#include "bindings.h"
#include "gil.h"
#include "plait/driver/pipeline.h"

namespace plait::python {
namespace {

py::tuple describe_plan(const Plan& plan) {
  py::list intermediates;
  for (const auto& [tensor, choice, bytes, reason] : plan.intermediates)
    intermediates.append(py::make_tuple(tensor, choice, bytes, reason));
  const py::dict report = describe(plan.report);
  if (const std::optional<FirmwareEstimate>& firmware = plan.firmware) {
    report["state_bytes"] = firmware->state_bytes;
    report["ram_bytes"] = plan.report.arena_bytes + firmware->state_bytes + firmware->port_bytes;
    report["estimated_flash_bytes"] = plan.report.weight_bytes + firmware->code_bytes;
    report["estimated_cycles"] = firmware->cycles;
  }
  return py::make_tuple(describe(plan.inputs), describe(plan.outputs), report, intermediates,
                        plan.schedule);
}

py::tuple plan_unlocked(const Graph& graph, const Options& options) {
  return describe_plan([&] {
    const Interruptible unlocked;
    return plan(graph, options);
  }());
}

py::tuple outline(const Graph& graph) {
  std::unordered_map<Tensor, size_t> positions;
  py::list tensors;
  for (const Tensor& tensor : topological_order(graph)) {
    py::list operands;
    for (const Tensor& producer : tensor->producers) operands.append(positions.at(producer));
    positions.emplace(tensor, positions.size());
    tensors.append(py::make_tuple(tensor->name, tensor->tag.op, tensor->dims,
                                  to_numpy(tensor->dtype), operands, tensor->depends_on_input));
  }
  py::list outputs;
  for (const auto& [name, tensor] : graph.outputs) {
    outputs.append(py::make_tuple(name, positions.at(tensor)));
  }
  return py::make_tuple(tensors, outputs);
}

py::list describe_steps(const Explanation& explanation) {
  py::list steps;
  for (const auto& [operators, sources, listing, arguments, macs, bytes] : explanation.steps) {
    steps.append(py::make_tuple(operators, sources, listing, arguments, macs, bytes));
  }
  return steps;
}

py::list describe_buffers(const Explanation& explanation) {
  py::list buffers;
  for (const auto& [name, offset, bytes, regions, steps] : explanation.buffers) {
    py::list boxes;
    for (const auto& [begin, end, first, last] : regions) {
      boxes.append(py::make_tuple(begin, end, first, last));
    }
    buffers.append(py::make_tuple(name, offset, bytes, boxes, steps));
  }
  return buffers;
}

py::list describe_scratchpad(const Plan& plan) {
  py::list uses;
  for (const auto& [memory, tensor, offset, bytes, first, last] : plan.scratchpad)
    uses.append(py::make_tuple(memory, tensor, offset, bytes, first, last));
  return uses;
}

py::dict explain_unlocked(const Graph& graph, const Options& options) {
  using namespace py::literals;
  const Explanation explanation = [&] {
    const Interruptible unlocked;
    return explain(graph, options);
  }();
  const Graph bound = with_bounds(graph, options);
  return py::dict(
      "outline"_a = outline(bound), "input_count"_a = bound.inputs.size(),
      "state_count"_a = bound.initial_state.size(), "plan"_a = describe_plan(explanation.plan),
      "cpu"_a = explanation.cpu, "threads"_a = explanation.threads,
      "steps"_a = describe_steps(explanation), "listings"_a = explanation.listings,
      "output_sources"_a = explanation.output_sources, "copy_steps"_a = explanation.copy_steps,
      "scratchpad"_a = describe_scratchpad(explanation.plan),
      "buffers"_a = describe_buffers(explanation), "carried_bytes"_a = explanation.carried_bytes);
}

}  // namespace

void bind_explain(py::module_& module) {
  module.def("plan", &plan_unlocked).def("outline", &outline).def("explain", &explain_unlocked);
  module.def("with_checked_calls", &with_checked_calls, py::call_guard<Interruptible>());
}

}  // namespace plait::python
