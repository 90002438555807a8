// A read-only view of a Subgraph, for the ONNX writer.
#include "plait/ir/subgraph.h"

#include "bindings.h"

namespace plait::python {
namespace {

std::optional<py::array> data_of(const Value& value) {
  if (!value.data) return std::nullopt;
  return to_numpy(*value.data);
}

}  // namespace

void bind_subgraph(py::module_& parent) {
  py::module_ module = parent.def_submodule("subgraph");

  py::enum_<OperationKind>(module, "Kind")
      .value("conv", OperationKind::Conv)
      .value("dense", OperationKind::Dense)
      .value("matmul", OperationKind::MatMul)
      .value("max_pool", OperationKind::MaxPool)
      .value("average_pool", OperationKind::AveragePool)
      .value("mean", OperationKind::Mean)
      .value("softmax", OperationKind::Softmax)
      .value("add", OperationKind::Add)
      .value("subtract", OperationKind::Subtract)
      .value("multiply", OperationKind::Multiply)
      .value("divide", OperationKind::Divide)
      .value("maximum", OperationKind::Maximum)
      .value("minimum", OperationKind::Minimum)
      .value("prelu", OperationKind::PRelu)
      .value("clamp", OperationKind::Clamp)
      .value("sigmoid", OperationKind::Sigmoid)
      .value("tanh", OperationKind::Tanh)
      .value("exp", OperationKind::Exp)
      .value("reshape", OperationKind::Reshape)
      .value("transpose", OperationKind::Transpose)
      .value("concatenate", OperationKind::Concatenate)
      .value("pad", OperationKind::Pad)
      .value("slice", OperationKind::Slice)
      .value("upsample", OperationKind::Upsample);

  py::class_<Value>(module, "Value")
      .def_readonly("shape", &Value::shape)
      .def_property_readonly("data", &data_of);

  py::class_<Operation>(module, "Operation")
      .def_readonly("kind", &Operation::kind)
      .def_readonly("inputs", &Operation::inputs)
      .def_readonly("output", &Operation::output)
      .def_readonly("low", &Operation::low)
      .def_readonly("high", &Operation::high)
      .def_readonly("kernel", &Operation::kernel)
      .def_readonly("stride", &Operation::stride)
      .def_readonly("dilation", &Operation::dilation)
      .def_readonly("before", &Operation::before)
      .def_readonly("after", &Operation::after)
      .def_readonly("groups", &Operation::groups)
      .def_readonly("axes", &Operation::axes)
      .def_readonly("parameter", &Operation::parameter);

  py::class_<Subgraph>(module, "Subgraph")
      .def_readonly("values", &Subgraph::values)
      .def_readonly("operations", &Subgraph::operations)
      .def_readonly("inputs", &Subgraph::inputs)
      .def_readonly("outputs", &Subgraph::outputs);
}

}  // namespace plait::python
