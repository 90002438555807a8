#include "bindings.h"
#include "plait/driver/emit.h"

namespace plait::python {
namespace {

py::tuple describe_plan(const Graph& graph, const Options& options) {
  const auto [inputs, outputs, report, schedule] = [&] {
    const py::gil_scoped_release unlocked;
    return plan(graph, options);
  }();
  return py::make_tuple(describe(inputs), describe(outputs), describe(report), schedule);
}

}  // namespace

void bind_explain(py::module_& module) { module.def("plan", &describe_plan); }

}  // namespace plait::python
