// The quantized operators, for the TFLite importer, as the submodule `quantized`.
#include "plait/ops/quantized.h"

#include "bindings.h"

namespace plait::python {

void bind_quantized(py::module_& parent) {
  using namespace ops::quantized;
  py::module_ module = parent.def_submodule("quantized");

  py::class_<Operand>(module, "Operand").def(py::init<Tensor, int32_t>());
  py::class_<Result>(module, "Result")
      .def(py::init([](DType dtype, int32_t zero_point, int64_t low, int64_t high) {
        return Result{dtype, zero_point, {low, high}};
      }));
  py::class_<Filters>(module, "Filters")
      .def(py::init([](const py::array& weights, const py::array& bias,
                       const std::vector<double>& multipliers) {
        return Filters{from_numpy(weights), from_numpy(bias), multipliers};
      }));
  py::class_<SumMultipliers>(module, "SumMultipliers").def(py::init<double, double, double, int>());
  module.attr("SUM_FRACTION_BITS") = kSumFractionBits;

  module.def("conv", &conv).def("depthwise_conv", &depthwise_conv);
  module.def("fully_connected", &fully_connected).def("avg_pool", &avg_pool).def("mean", &mean);
  module.def("add", &add).def("subtract", &subtract).def("multiply", &multiply);
  module.def("requantize", &requantize).def("softmax", &softmax).def("logistic", &logistic);
  module.def("divide", &ops::quantized::divide)
      .def("rsqrt", &rsqrt)
      .def("tanh", &ops::quantized::tanh);
  module.def("resize", &resize);
  module.def("logistic16", &logistic16).def("tanh16", &tanh16);
  module.def("tabulated", [](const std::string& op, const Tensor& x, const py::array& results) {
    return tabulated(op, x, from_numpy(results));
  });
  module.def("annotate", [](const Tensor& tensor, double scale, int64_t zero_point) {
    TensorNode node = *tensor;
    node.quantization = Quantization{scale, zero_point};
    return make_tensor(std::move(node));
  });
}

}  // namespace plait::python
