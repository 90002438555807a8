// Compiling, and the path of a call.
#include "plait/driver/module.h"

#include <array>
#include <memory_resource>

#include "bindings.h"
#include "plait/ir/error.h"

namespace plait::python {
namespace {

using namespace py::literals;

std::vector<py::dtype> dtypes_of(const std::vector<Port>& ports) {
  std::vector<py::dtype> dtypes;
  dtypes.reserve(ports.size());
  for (const Port& port : ports) dtypes.push_back(to_numpy(port.dtype));
  return dtypes;
}

/// A Module, with what each call would otherwise have to ask NumPy for.
struct Callable {
  explicit Callable(Module compiled)
      : module(std::move(compiled)),
        input_dtypes(dtypes_of(module.inputs())),
        output_dtypes(dtypes_of(module.outputs())) {}

  py::tuple run(const py::tuple& arguments) const {
    const std::vector<Port>& in = module.inputs();
    const std::vector<Port>& out = module.outputs();
    ensure(arguments.size() == in.size(), "a call has an argument for each input");

    std::array<std::byte, 1024> stack;  // Holds the three lists, unless there are dozens of ports.
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    std::pmr::vector<py::object> alive(in.size(), &memory);
    std::pmr::vector<const void*> inputs(in.size(), &memory);
    std::pmr::vector<void*> outputs(out.size(), &memory);

    for (size_t i = 0; i < in.size(); ++i) {
      py::array array = as_input(arguments[i], in[i].name, input_dtypes[i], in[i].shape);
      inputs[i] = array.data();
      alive[i] = std::move(array);
    }
    const py::tuple results(out.size());
    for (size_t i = 0; i < out.size(); ++i) {
      py::array array = allocate_output(output_dtypes[i], out[i].shape, out[i].bytes());
      outputs[i] = array.mutable_data();
      results[i] = std::move(array);
    }
    {
      const py::gil_scoped_release unlocked;
      module.run(inputs, outputs);
    }
    return results;
  }

  Module module;
  std::vector<py::dtype> input_dtypes;
  std::vector<py::dtype> output_dtypes;
};

Module compile_unlocked(const Graph& graph, const Options& options) {
  const py::gil_scoped_release unlocked;
  return compile(graph, options);
}

py::list describe(const std::vector<Port>& ports) {
  py::list list;
  for (const Port& port : ports) {
    list.append(py::make_tuple(port.name, py::tuple(py::cast(port.shape)), to_numpy(port.dtype),
                               port.bytes()));
  }
  return list;
}

py::dict describe(const Report& report) {
  py::list kernels;
  for (const auto& [name, ops, device] : report.kernels) {
    kernels.append(py::dict("name"_a = name, "ops"_a = ops, "device"_a = device));
  }
  py::list copies;
  for (const auto& [op, bytes, reason] : report.copies) {
    copies.append(py::dict("op"_a = op, "bytes"_a = bytes, "reason"_a = reason));
  }
  return py::dict("kernels"_a = kernels, "copies"_a = copies,
                  "copied_bytes"_a = report.copied_bytes, "arena_bytes"_a = report.arena_bytes,
                  "weight_bytes"_a = report.weight_bytes, "macs"_a = report.macs,
                  "offloaded_macs"_a = report.offloaded_macs);
}

}  // namespace

void bind_module(py::module_& module) {
  py::class_<Callable>(module, "Module")
      .def(py::init([](const Graph& graph, const std::string& cpu, int threads,
                       const std::vector<std::string>& disable) {
        return Callable(compile_unlocked(graph, {cpu, threads, disable}));
      }))
      .def("inputs", [](const Callable& self) { return describe(self.module.inputs()); })
      .def("outputs", [](const Callable& self) { return describe(self.module.outputs()); })
      .def("report", [](const Callable& self) { return describe(self.module.report()); })
      .def("threads", [](const Callable& self) { return self.module.threads(); })
      .def(
          "source",
          [](const Callable& self, const std::string& stage) { return self.module.source(stage); },
          py::call_guard<py::gil_scoped_release>())
      .def("run", &Callable::run);
  module.def("pass_names", &pass_names);
}

}  // namespace plait::python
