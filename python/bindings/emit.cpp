// Options, and writing a model's files.
#include "plait/driver/emit.h"

#include <pybind11/functional.h>
#include <pybind11/stl/filesystem.h>

#include "bindings.h"
#include "gil.h"
#include "plait/driver/weights.h"
#include "plait/ir/subgraph.h"
#include "plait/passes/accelerator.h"

namespace plait::python {

void bind_emit(py::module_& module) {
  py::enum_<Target>(module, "Target").value("llvm", Target::Llvm).value("c", Target::C);
  using Names = std::vector<std::string>;
  py::class_<Options>(module, "Options")
      .def(py::init([](Target target, const std::string& cpu, int threads, const Names& disable,
                       const Names& donate, bool no_copies) {
        return Options{.target = target,
                       .cpu = cpu,
                       .threads = threads,
                       .disable = disable,
                       .donate = donate,
                       .no_copies = no_copies,
                       .weight_store = std::make_shared<WeightStore>()};
      }))
      .def_readwrite("bounds", &Options::bounds)
      .def_readwrite("seed", &Options::seed)
      .def_readwrite("runner_up", &Options::runner_up)
      .def_readwrite("io_in_arena", &Options::io_in_arena)
      .def_readwrite("input_by_rows", &Options::input_by_rows)
      .def_readwrite("self_test", &Options::self_test)
      .def_readwrite("ram_limit", &Options::ram_limit)
      .def_readwrite("accelerator", &Options::accelerator)
      .def_readwrite("weights_file", &Options::weights_file)
      .def_readwrite("runtime", &Options::runtime)
      .def_readwrite("write_onnx", &Options::write_onnx)
      .def_readwrite("include_dirs", &Options::include_dirs)
      .def("set_edge_dtype",
           [](Options& self, std::string_view name) { self.edge_dtype = parse_dtype(name); })
      .def("set_schedule",
           [](Options& self, std::string_view text) { self.schedules = parse_schedules(text); });
  module.def("emit", &emit, py::call_guard<Interruptible>());
}

}  // namespace plait::python
