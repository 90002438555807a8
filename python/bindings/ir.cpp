// Expressions, tensors and graphs.
#include <algorithm>

#include "bindings.h"
#include "plait/driver/evaluate.h"
#include "plait/ir/graph.h"
#include "plait/ir/interpreter.h"
#include "plait/ir/text.h"
#include "plait/ir/verify.h"

namespace plait::python {
namespace {

Expr element(const Tensor& tensor, const std::vector<Expr>& subscripts) {
  std::vector<Index> indices(subscripts.size());
  // `read` refuses the wrong number of subscripts.
  for (size_t axis = 0; axis < std::min(subscripts.size(), tensor->shape.size()); ++axis) {
    indices[axis] = to_index(subscripts[axis], tensor->dims[axis]);
  }
  return read(tensor, indices);
}

Tensor renamed(const Tensor& tensor, const std::string& name) {
  if (tensor->kind == TensorKind::Input) return tensor;
  TensorNode node = *tensor;
  node.name = name;
  return make_tensor(std::move(node));
}

std::optional<py::array> constant_value(const Tensor& tensor) {
  if (tensor->kind == TensorKind::Constant) return to_numpy(tensor->data);
  if (tensor->depends_on_input) return std::nullopt;
  const Graph graph{{}, {{tensor->name, tensor}}};
  verify(graph);
  return to_numpy(evaluate_constants(graph)[0]);
}

std::optional<std::pair<double, int64_t>> quantization_of(const TensorNode& tensor) {
  if (!tensor.quantization) return std::nullopt;
  return std::pair(tensor.quantization->scale, tensor.quantization->zero_point);
}

std::vector<Tensor> inputs_of(const Tensor& tensor) {
  std::vector<Tensor> tensors =
      topological_order(with_size_outputs({{}, {{tensor->name, tensor}}}));
  std::erase_if(tensors, [](const Tensor& used) { return used->kind != TensorKind::Input; });
  return tensors;
}

std::vector<py::array> interpret_arrays(const Graph& graph, const std::vector<py::array>& arrays) {
  std::vector<Array> inputs;
  std::ranges::transform(arrays, std::back_inserter(inputs), from_numpy);
  verify(graph);
  std::vector<py::array> outputs;
  for (const Array& output : interpret(graph, inputs)) outputs.push_back(to_numpy(output));
  return outputs;
}

void bind_expressions(py::module_& module) {
  py::enum_<Op>(module, "Reducer")
      .value("sum", Op::Add)
      .value("prod", Op::Mul)
      .value("min", Op::Min)
      .value("max", Op::Max);

  py::class_<Expr>(module, "Expr")
      .def_property_readonly("dtype", [](const Expr& self) { return to_numpy(self->dtype); })
      .def("cast", [](const Expr& self, DType to) { return cast(to, self); })
      .def("__str__", [](const Expr& self) { return to_string(self); });

  py::class_<Var>(module, "Var")
      .def(py::init<std::string, Index>())
      .def_property_readonly("value", [](const Var& self) { return index_value(self); });

  module.def("literal", [](const py::array& value) { return literal(from_numpy(value).get(0)); });
  module.def("reduce", &reduce);
  module.def("element", &element);
}

void bind_tensors(py::module_& module) {
  py::classh<TensorNode>(module, "Tensor")
      .def_readonly("id", &TensorNode::id)
      .def_readonly("name", &TensorNode::name)
      .def_property_readonly("shape", [](const TensorNode& self) { return self.dims; })
      .def_property_readonly(
          "is_of_sizes",
          [](const TensorNode& self) { return self.depends_on_input && !self.reads_input; })
      .def_property_readonly("dtype", [](const TensorNode& self) { return to_numpy(self.dtype); })
      .def_property_readonly("quantization", &quantization_of)
      .def_property_readonly("is_input",
                             [](const TensorNode& self) { return self.kind == TensorKind::Input; });

  module.def("placeholder", &placeholder);
  module.def("constant", [](const std::string& name, const py::array& values) {
    return constant(name, from_numpy(values));
  });
  module.def("compute", [](const std::string& name, const std::vector<Var>& axes,
                           const Expr& body) { return compute(name, axes, body); });
  module.def("rename", &renamed);
  module.def("constant_value", &constant_value).def("inputs_of", &inputs_of);
}

}  // namespace

void bind_ir(py::module_& module) {
  bind_expressions(module);
  bind_tensors(module);

  py::class_<Graph>(module, "Graph")
      .def(py::init([](const std::vector<Tensor>& inputs,
                       const std::vector<std::pair<std::string, Tensor>>& outputs) {
        Graph graph{inputs};
        for (const auto& [name, tensor] : outputs) graph.outputs.push_back({name, tensor});
        return graph;
      }))
      .def("add_variable",
           [](Graph& self, const Tensor& current, const Tensor& next, const py::array& initial) {
             self.inputs.push_back(current);
             self.outputs.push_back({current->name + ".next", next});
             self.initial_state.push_back(from_numpy(initial));
           })
      .def("outputs",
           [](const Graph& self) {
             std::map<std::string, Tensor> named;
             for (const auto& [name, tensor] : self.outputs) named[name] = tensor;
             return named;
           })
      .def("__str__", [](const Graph& self) { return to_string(self, Constants::Abridged); });
  module.def("interpret", &interpret_arrays);
}

}  // namespace plait::python
