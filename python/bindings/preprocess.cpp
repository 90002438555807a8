// What plait.preprocess and plait.incremental call.
#include "plait/ops/preprocess.h"

#include "bindings.h"
#include "plait/passes/streaming.h"

namespace plait::python {

void bind_preprocess(py::module_& module) {
  using namespace ops;
  using Triple = std::array<double, 3>;

  py::enum_<PixelFormat>(module, "PixelFormat")
      .value("rgb", PixelFormat::Rgb)
      .value("bgr", PixelFormat::Bgr)
      .value("nv12", PixelFormat::Nv12)
      .value("yuyv", PixelFormat::Yuyv)
      .value("rgb565", PixelFormat::Rgb565)
      .value("rgb565be", PixelFormat::Rgb565BigEndian)
      .value("grey", PixelFormat::Grey);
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
  module.def("incremental", [](const Graph& model, int64_t axis, int64_t step) {
    const Graph graph = incremental(model, axis, step);
    std::vector<Tensor> outputs;
    outputs.reserve(graph.outputs.size());
    for (const Output& output : graph.outputs) outputs.push_back(output.tensor);
    // Each variable starts full of one value.
    std::vector<double> initial;
    initial.reserve(graph.initial_state.size());
    for (const Array& array : graph.initial_state)
      initial.push_back(array.size() > 0 ? array.get(0).as_float() : 0);
    return std::tuple(graph.inputs, outputs, initial);
  });
  module.def("delay_of", &delay_of);
}

}  // namespace plait::python
