// What plait.preprocess calls.
#include "plait/ops/preprocess.h"

#include "bindings.h"

namespace plait::python {

void bind_preprocess(py::module_& module) {
  using namespace ops;
  using Triple = std::array<double, 3>;

  py::enum_<PixelFormat>(module, "PixelFormat")
      .value("rgb", PixelFormat::Rgb)
      .value("bgr", PixelFormat::Bgr)
      .value("nv12", PixelFormat::Nv12);
  py::class_<Rectangle>(module, "Rectangle").def(py::init<int64_t, int64_t, int64_t, int64_t>());
  py::class_<FrameOptions>(module, "FrameOptions")
      .def(py::init<int64_t, int64_t, PixelFormat, std::optional<int64_t>, std::optional<Rectangle>,
                    bool, bool, double, bool, Triple, Triple>());

  module.def("preprocess",
             [](const Graph& model, const Tensor& image, const FrameOptions& options) {
               const Graph graph = preprocess(model, image, options);
               std::vector<Tensor> outputs;
               outputs.reserve(graph.outputs.size());
               for (const Output& output : graph.outputs) outputs.push_back(output.tensor);
               return std::pair(graph.inputs, outputs);
             });
}

}  // namespace plait::python
