// The operators on arrays, with the same names and parameters as in C++, as the submodule `ops`.
#include <pybind11/functional.h>

#include "bindings.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/linear_algebra.h"
#include "plait/ops/logarithm.h"
#include "plait/ops/patterns.h"
#include "plait/ops/reduction.h"
#include "plait/ops/scan.h"
#include "plait/ops/sorting.h"
#include "plait/ops/view.h"

namespace plait::python {
namespace {

using namespace ops;
using Tensors = std::vector<Tensor>;

void bind_elementwise(py::module_& module) {
  module.def("elementwise", [](std::string_view name, const Tensors& operands) {
    return elementwise(name).on(operands);
  });
  module.def("elementwise", [](std::string_view name, const std::vector<Expr>& operands) {
    return elementwise(name).on(operands);
  });
  module.def("where", py::overload_cast<const Tensor&, const Tensor&, const Tensor&>(&where));
  module.def("where", py::overload_cast<const Expr&, const Expr&, const Expr&>(&where));
  module.def("cast", py::overload_cast<const Tensor&, DType>(&ops::cast));
  module.def("refined_log", &refined_log);
}

void bind_reductions(py::module_& module) {
  module.def("sum", &sum).def("prod", &prod).def("mean", &mean).def("var", &var);
  module.def("min", &ops::min).def("max", &ops::max).def("argmin", &argmin).def("argmax", &argmax);
  module.def("least", &least).def("greatest", &greatest).def("mean_or_zero", &mean_or_zero);
  module.def("any", &any).def("all", &all).def("truncated_mean", &truncated_mean);
  module.def("norm", &norm).def("log_sum_exp", &log_sum_exp);
  module.def("einsum", &einsum).def("determinant", &determinant);
}

void bind_views(py::module_& module) {
  using End = std::optional<Index>;
  py::class_<Slice>(module, "Slice").def(py::init<End, End, int64_t>());
  py::class_<NewAxis>(module, "NewAxis").def(py::init());
  py::class_<Ellipsis>(module, "Ellipsis").def(py::init());
  py::class_<Padding>(module, "Padding").def(py::init<int64_t, int64_t>());
  py::enum_<Border>(module, "Border")
      .value("edge", Border::Edge)
      .value("reflect", Border::Reflect)
      .value("symmetric", Border::Symmetric)
      .value("wrap", Border::Wrap);

  module.def("reshape", &reshape).def("transpose", &transpose).def("broadcast_to", &broadcast_to);
  module.def("flip", &flip).def("squeeze", &squeeze).def("expand_dims", &expand_dims);
  module.def("swap_axes", &swap_axes).def("move_axis", &move_axis).def("tile", &tile);
  module.def("slice", &slice).def("split", &split).def("split_at", &split_at);
  module.def("concatenate", &concatenate).def("stack", &stack).def("fresh", &fresh);
  using Widths = const std::vector<Padding>&;
  module.def("pad", py::overload_cast<const Tensor&, Widths, const Tensor&>(&pad));
  module.def("pad", py::overload_cast<const Tensor&, Widths, Border>(&pad));
  module.def("pad_by",
             py::overload_cast<const Tensor&, const Dims&, const Dims&, const Tensor&>(&pad));
}

void bind_positions(py::module_& module) {
  module.def("take", &take).def("take_along_axis", &take_along_axis).def("gather", &gather);
  module.def("strided_set", &strided_set).def("scatter", &scatter).def("scatter_at", &scatter_at);
  module.def("scatter_mean", &scatter_mean).def("reverse_sequences", &reverse_sequences);
  module.def("arange", py::overload_cast<const Index&, const Index&, int64_t, DType>(&arange));
  module.def("arange", py::overload_cast<double, double, double, DType>(&arange));
  module.def("eye", &eye).def("tril", &tril).def("triu", &triu).def("one_hot", &one_hot);
}

void bind_orders(py::module_& module) {
  py::enum_<Order>(module, "Order")
      .value("ascending", Order::Ascending)
      .value("descending", Order::Descending);
  py::class_<RunningOptions>(module, "RunningOptions").def(py::init<bool, bool>());
  py::class_<Step>(module, "Step").def(py::init<Tensors, Tensors, Tensor>());

  module.def("top_k", fields_of<&top_k, &Selected::values, &Selected::indices>());
  module.def("sort", fields_of<&sort, &Selected::values, &Selected::indices>());
  module.def("scan", fields_of<&scan, &Scanned::states, &Scanned::outputs>());
  module.def("cumsum", &cumsum).def("cumprod", &cumprod);
}

}  // namespace

void bind_ops(py::module_& parent) {
  py::module_ module = parent.def_submodule("ops");
  bind_elementwise(module);
  bind_reductions(module);
  bind_views(module);
  bind_positions(module);
  bind_orders(module);
  bind_layers(module);
}

}  // namespace plait::python
