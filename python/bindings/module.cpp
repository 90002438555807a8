// Compiling, and what a module says of itself.
#include "calls.h"
#include "gil.h"
#include "plait/driver/peak.h"
#include "plait/driver/weights.h"
#include "plait/ir/text.h"
#include "plait/target/chips.h"

namespace plait::python {
namespace {

using namespace py::literals;

Module compile_unlocked(const Graph& graph, const Options& options) {
  const Interruptible interruptible;
  return compile(graph, options);
}

std::vector<double> time_kernels(const Callable& callable, const py::tuple& arrays) {
  std::vector<double> seconds(callable.module.report().kernels.size());
  callable.run(arrays, seconds);
  return seconds;
}

py::list describe_work(const Callable& callable) {
  py::list list;
  for (const auto& [float_macs, integer_macs, bytes] : callable.module.work()) {
    list.append(py::make_tuple(float_macs, integer_macs, bytes));
  }
  return list;
}

}  // namespace

py::list describe(const std::vector<Port>& ports) {
  py::list list;
  for (const Port& port : ports) {
    py::list shape;
    for (const Index& length : port.dims()) {
      const VarSet& sizes = length.sizes();
      if (sizes.empty()) {
        shape.append(length.constant());
      } else {
        shape.append(length == sizes[0] ? sizes[0].name() : to_string(length));
      }
    }
    const auto bytes = port.free_dims.empty() ? std::optional(port.bytes()) : std::nullopt;
    list.append(py::make_tuple(port.name, py::tuple(shape), to_numpy(port.dtype), bytes));
  }
  return list;
}

py::dict describe(const Report& report) {
  py::list kernels;
  for (const auto& [name, ops, device] : report.kernels) {
    kernels.append(py::dict("name"_a = name, "ops"_a = ops, "device"_a = device));
  }
  py::list copies;
  for (const auto& [op, bytes, reason, kernel] : report.copies) {
    copies.append(py::dict("op"_a = op, "bytes"_a = bytes, "reason"_a = reason));
  }
  py::dict result("kernels"_a = kernels, "copies"_a = copies,
                  "copied_bytes"_a = report.copied_bytes, "packed_bytes"_a = report.packed_bytes,
                  "arena_bytes"_a = report.arena_bytes, "weight_bytes"_a = report.weight_bytes,
                  "macs"_a = report.macs, "offloaded_macs"_a = report.offloaded_macs);
  if (!report.near_misses) return result;
  result["dma_bytes"] = report.dma_bytes;
  py::list misses;
  for (const auto& [tensor, op, primitive, reason] : *report.near_misses) {
    misses.append(
        py::dict("name"_a = tensor, "op"_a = op, "primitive"_a = primitive, "reason"_a = reason));
  }
  result["near_misses"] = misses;
  return result;
}

void bind_module(py::module_& module) {
  py::class_<Callable>(module, "Module")
      .def(py::init([](const Graph& graph, const Options& options) {
        return Callable(compile_unlocked(graph, options), options.donate);
      }))
      .def("inputs", [](const Callable& self) { return describe(self.module.inputs()); })
      .def("outputs", [](const Callable& self) { return describe(self.module.outputs()); })
      .def("state", [](const Callable& self) { return describe(self.module.state()); })
      .def("bounds",
           [](const Callable& self) {
             std::map<std::string, int64_t> bounds;
             for (const Var& size : self.module.sizes().sizes) {
               if (size.name() != draw_number().name())
                 bounds[size.name()] = std::max(bounds[size.name()], size.extent() - 1);
             }
             return bounds;
           })
      .def_property(
          "next_draw_number", [](const Callable& self) { return self.module.next_draw_number(); },
          [](const Callable& self, int64_t number) { self.module.set_next_draw_number(number); })
      .def("report", [](const Callable& self) { return describe(self.module.report()); })
      .def("peak_live_bytes",
           [](const Callable& self) { return self.module.report().peak_live_bytes; })
      .def("schedule", [](const Callable& self) { return self.module.schedule(); })
      .def("has_sizes", [](const Callable& self) { return !self.module.sizes().empty(); })
      .def("threads", [](const Callable& self) { return self.module.threads(); })
      .def(
          "source",
          [](const Callable& self, const std::string& stage) { return self.module.source(stage); },
          py::call_guard<Interruptible>())
      .def("run", [](const Callable& self, const py::tuple& arrays) { return self.run(arrays); })
      .def("run_on", [](const Callable& self, Variables& state,
                        const py::tuple& arrays) { return self.run(arrays, state); })
      .def("sharing_weights",
           [](const Callable& self, const Graph& source) {
             return self.module.sharing_weights(source);
           })
      .def("time_kernels", &time_kernels)
      .def("work", &describe_work)
      .def("peak", [](const Callable& self, bool of_integers) {
        return PeakProbe(self.module.machine(), of_integers);
      });
  py::class_<PeakProbe>(module, "PeakProbe").def("measure", &PeakProbe::measure);
  py::class_<Variables>(module, "Variables")
      .def(py::init([](const Callable& callable) { return Variables(callable.module); }))
      .def("move_to", [](Variables& self, const Callable& other) { self.move_to(other.module); })
      .def("reset", &Variables::reset);
  py::class_<Binding>(module, "Binding")
      .def(py::init<const Callable&, const py::tuple&, const py::tuple&>())
      .def("run", &Binding::run, py::call_guard<Unlocked>())
      .def("reset", &Binding::reset);
  module.def("release_freed_memory", &release_freed_memory);
  module.def("pass_names", &pass_names);
  module.def("chip_names", &chip_names);
}

}  // namespace plait::python
