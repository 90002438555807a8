// Accelerator descriptions.
#include "plait/passes/accelerator.h"

#include <pybind11/stl/filesystem.h>

#include "bindings.h"

namespace plait::python {
namespace {

using namespace accelerator;
using namespace py::literals;
using Paths = std::vector<std::filesystem::path>;
using Words = std::vector<std::string>;

void bind_operands(py::module_& module) {
  py::classh<Memory>(module, "Memory")
      .def(py::init([](const std::string& name, int64_t bytes, const std::string& load,
                       const std::string& store, const std::string& wait) {
        return Memory{name, bytes, load, store, wait};
      }));
  py::enum_<Role>(module, "Role")
      .value("scalar", Role::Scalar)
      .value("tensor", Role::Tensor)
      .value("table", Role::Table)
      .value("precomputed", Role::Precomputed)
      .value("workspace", Role::Workspace)
      .value("result", Role::Result);
  py::class_<Operand>(module, "Operand")
      .def(py::init([](Role role, const std::string& name, std::string_view dtype,
                       const std::vector<Expr>& shape) {
        return Operand(role, name, parse_dtype(dtype), shape);
      }))
      .def("set_layout", &Operand::set_layout)
      .def_readonly("symbol", &Operand::symbol)
      .def_readwrite("padding", &Operand::padding)
      .def_readwrite("alignment", &Operand::alignment)
      .def_readwrite("row_stride", &Operand::row_stride)
      .def_readwrite("memory", &Operand::memory)
      .def_readwrite("axes", &Operand::axes)
      .def_readwrite("body", &Operand::body);
}

std::shared_ptr<const Accelerator> make(const std::string& name, const std::filesystem::path& file,
                                        const Words& headers, const Paths& sources,
                                        const Paths& folders, const Words& libraries,
                                        const std::vector<Primitive>& primitives) {
  return make_accelerator({name,
                           file,
                           headers,
                           {sources.begin(), sources.end()},
                           {folders.begin(), folders.end()},
                           libraries},
                          primitives);
}

}  // namespace

void bind_accelerator(py::module_& parent) {
  py::module_ module = parent.def_submodule("accelerator");
  module.def("symbol", &symbol);
  module.def("requantize", &requantize);
  module.def("look_up", &look_up);
  module.def("softmax_stand_in", &softmax_stand_in);
  module.def("divide", [](const Expr& left, const Expr& right) { return left / right; });
  bind_operands(module);
  py::class_<Primitive>(module, "Primitive")
      .def(py::init([](const std::string& name) { return Primitive{.name = name}; }))
      .def("add_size", &Primitive::add_size)
      .def("add_reduce_axis", &Primitive::add_reduce_axis)
      .def("add_operand", &Primitive::add_operand)
      .def("set_result", &Primitive::set_result)
      .def("add_limit", &Primitive::add_limit)
      .def("set_call", &Primitive::set_call);
  const py::classh<Accelerator> opaque(module, "Accelerator");
  module.def("make_accelerator", &make, "name"_a, "file"_a, "headers"_a, "sources"_a,
             "include_dirs"_a, "libraries"_a, "primitives"_a);
}

}  // namespace plait::python
