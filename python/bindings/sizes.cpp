// Sizes, arithmetic on lengths, and the operators that make or use them.
#include <pybind11/stl.h>

#include "bindings.h"
#include "plait/ir/program.h"
#include "plait/ir/text.h"
#include "plait/ops/random.h"
#include "plait/ops/sized.h"
#include "plait/passes/sizes.h"

namespace plait::python {
namespace {

bool is_hidden(const Var& size) { return size == draw_number() || size == seed_number(); }

/// Each size that `graph` uses, with whether an input gives it, and whether it needs a bound.
py::list describe_sizes(const Graph& graph) {
  py::list sizes;
  for (const Var& size : sizes_in(graph)) {
    if (is_hidden(size)) continue;
    sizes.append(py::make_tuple(size.name(), !size.size()->source, !size.size()->most));
  }
  return sizes;
}

/// The inputs, the outputs and the state, as a module describes them.
py::tuple describe_ports(const Graph& graph) {
  const auto port_for = [](const std::string& name, const Tensor& tensor) {
    return Port{.name = name,
                .dtype = tensor->dtype,
                .shape = tensor->shape,
                .free_dims = tensor->dims.is_fixed() ? Dims() : tensor->dims};
  };
  const size_t variables = graph.initial_state.size();
  std::vector<Port> inputs, outputs, state;
  for (const Tensor& input : graph.inputs)
    (inputs.size() + variables < graph.inputs.size() ? inputs : state)
        .push_back(port_for(input->name, input));
  for (const auto& [name, tensor] :
       std::span(graph.outputs).first(graph.outputs.size() - variables))
    outputs.push_back(port_for(name, tensor));
  return py::make_tuple(describe(inputs), describe(outputs), describe(state));
}

/// The given sizes that decide the shape of `tensor`, or else its values.
std::vector<std::string> sizes_behind(const Tensor& tensor) {
  VarSet sizes;
  for (const Index& length : tensor->dims) insert_all(sizes, length.sizes());
  if (!tensor->reads_input) insert_all(sizes, sizes_in({{}, {{tensor->name, tensor}}}));
  return given_names(sizes);
}

void bind_lengths(py::module_& module) {
  py::class_<Length>(module, "Length")
      .def("__str__", [](const Length& self) { return to_string(self.index); })
      .def("__hash__", [](const Length& self) { return self.index.digest().low; })
      .def("name", [](const Length& self) {
        const Var& size = self.index.sizes()[0];
        return self.index == size ? std::optional(size.name()) : std::nullopt;
      });
  py::module_ lengths = module.def_submodule("lengths");
  lengths.def("given", [](const std::string& name) { return Index(given_size(name)); });
  lengths.def("add", [](const Index& a, const Index& b) { return a + b; });
  lengths.def("multiply", [](const Index& a, const Index& b) { return a * b; });
  lengths.def("floor_divide", [](const Index& a, const Index& b) { return floor_div(a, b); });
  lengths.def("remainder", [](const Index& a, const Index& b) { return floor_mod(a, b); });
  lengths.def("minimum", [](const Index& a, const Index& b) { return min(a, b); });
  lengths.def("maximum", [](const Index& a, const Index& b) { return max(a, b); });
  lengths.def("are_same", [](const Index& a, const Index& b) { return a == b; });
  lengths.def("is_never_negative", &always_holds).def("as_expr", &index_value);
  lengths.def("refuse", [](const Index& length, const std::string& message) {
    throw NotFreeError(message, length.sizes());
  });
}

void bind_operators(py::module_& module) {
  using namespace ops;
  module.def("computed_size", &computed_size).def("from_lengths", &from_lengths);
  module.def("known_values", &known_values).def("nonzero", &nonzero).def("choose", &choose);
  module.def("requiring", [](const std::string& op, const Tensor& x, const Index& condition) {
    return requiring(op, x, {condition});
  });
  module.def(
      "unique",
      fields_of<&unique, &Unique::values, &Unique::first, &Unique::inverse, &Unique::counts>());
  py::class_<Suppression>(module, "Suppression")
      .def(py::init<Tensor, Tensor, Tensor, int64_t, bool>());
  module.def("non_max_suppression", &non_max_suppression);
  py::class_<RandomStream>(module, "RandomStream").def(py::init<int64_t, bool>());
  module.def("random_uniform", &random_uniform).def("random_normal", &random_normal);
  module.def("random_choices", &random_choices);
}

}  // namespace

std::vector<std::string> given_names(const VarSet& sizes) {
  std::vector<std::string> names;
  for (const Var& length : sizes) {
    for (const Var& size : sizes_in({{placeholder("", DType::Bool, {length})}})) {
      if (!size.size()->source && !is_hidden(size)) names.push_back(size.name());
    }
  }
  return names;
}

void bind_sizes(py::module_& module) {
  bind_lengths(module);
  py::module_ operators = module.attr("ops");
  bind_operators(operators);
  py::class_<Bound>(module, "Bound").def(py::init<int64_t, int64_t>());
  module.def("ports_of", &describe_ports).def("sizes_behind", &sizes_behind);
  module.def("sizes_in", &describe_sizes).def("largest_bytes", &largest_bytes);
}

}  // namespace plait::python
