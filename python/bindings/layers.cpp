// The rest of the submodule `ops`: the layers of networks.
#include <pybind11/functional.h>

#include "bindings.h"
#include "plait/ops/attention.h"
#include "plait/ops/blocks.h"
#include "plait/ops/conv_transpose.h"
#include "plait/ops/nn.h"
#include "plait/ops/packed.h"
#include "plait/ops/recurrent.h"
#include "plait/ops/resize.h"
#include "plait/ops/sampling.h"
#include "plait/ops/signal.h"

namespace plait::python {
namespace {

using namespace ops;
using namespace py::literals;
using Real = std::optional<double>;

void bind_windows(py::module_& module) {
  py::enum_<Layout>(module, "Layout")
      .value("NCHW", Layout::ChannelsFirst)
      .value("NHWC", Layout::ChannelsLast);
  py::class_<Slide>(module, "Slide").def(py::init<int64_t, int64_t, Padding>());
  py::class_<ConvOptions>(module, "ConvOptions")
      .def(py::init<std::vector<Slide>, int64_t, Layout>());
  py::class_<PoolOptions>(module, "PoolOptions")
      .def(py::init<Shape, std::vector<Slide>, bool, Layout>());
  py::class_<BlockOptions>(module, "BlockOptions").def(py::init<int64_t, Layout, bool>());

  module.def("matmul", &matmul).def("widening_matmul", &widening_matmul);
  py::class_<BlockWeights>(module, "BlockWeights").def(py::init<Tensor, int64_t, Tensor, Tensor>());
  module.def("unpack_bits", &unpack_bits).def("dequantize_blocks", &dequantize_blocks);
  module.def("matmul_in_blocks", &matmul_in_blocks);
  module.def("conv", &conv).def("conv_transpose", &conv_transpose).def("col2im", &col2im);
  module.def("max_pool", &max_pool).def("avg_pool", &avg_pool).def("lp_pool", &lp_pool);
  module.def("max_pool_positions", &max_pool_positions).def("max_unpool", &max_unpool);
  module.def("depth_to_space", &depth_to_space).def("space_to_depth", &space_to_depth);
  module.def("batch_to_space", &batch_to_space).def("space_to_batch", &space_to_batch);
}

void bind_normalizations(py::module_& module) {
  module.def("softmax", &softmax).def("log_softmax", &log_softmax);
  module.def("batch_norm", &batch_norm).def("layer_norm", &layer_norm).def("rms_norm", &rms_norm);
  module.def("group_norm", &group_norm).def("instance_norm", &instance_norm);
  module.def("standardize", &standardize).def("lp_normalize", &lp_normalize);
  module.def("local_response_norm", &local_response_norm);
}

void bind_resize(py::module_& module) {
  py::enum_<Interpolation>(module, "Interpolation")
      .value("nearest", Interpolation::Nearest)
      .value("linear", Interpolation::Linear)
      .value("cubic", Interpolation::Cubic);
  py::enum_<Coordinates>(module, "Coordinates")
      .value("half_pixel", Coordinates::HalfPixel)
      .value("pytorch_half_pixel", Coordinates::PytorchHalfPixel)
      .value("half_pixel_symmetric", Coordinates::HalfPixelSymmetric)
      .value("align_corners", Coordinates::AlignCorners)
      .value("asymmetric", Coordinates::Asymmetric)
      .value("tf_half_pixel_for_nn", Coordinates::FromEdge)
      .value("tf_crop_and_resize", Coordinates::Crop);
  py::enum_<Rounding>(module, "Rounding")
      .value("round_prefer_floor", Rounding::PreferFloor)
      .value("round_prefer_ceil", Rounding::PreferCeil)
      .value("floor", Rounding::Floor)
      .value("ceil", Rounding::Ceil);
  py::enum_<Precision>(module, "Precision")
      .value("exact", Precision::Exact)
      .value("float32_quotient", Precision::Float32Quotient)
      .value("float32_product", Precision::Float32Product);
  const ResizeOptions usual;
  py::class_<ResizeOptions>(module, "ResizeOptions")
      .def(py::init<Interpolation, Coordinates, Rounding, bool, Precision, bool, double, double>(),
           "interpolation"_a, "coordinates"_a, "rounding"_a, "antialias"_a = usual.antialias,
           "precision"_a = usual.precision, "excludes_outside"_a = usual.excludes_outside,
           "cubic_slope"_a = usual.cubic_slope, "outside_value"_a = usual.outside_value);
  py::class_<Stretch>(module, "Stretch")
      .def(py::init<Index, Real, double, double>(), "extent"_a, "scale"_a = py::none(),
           "start"_a = 0, "end"_a = 1);

  module.def("scaled_length", &scaled_length);
  module.def("resample", &resample).def("resize", &resize).def("resize_by", &resize_by);
}

void bind_sampling(py::module_& module) {
  py::enum_<Outside>(module, "Outside")
      .value("zeros", Outside::Zeros)
      .value("border", Outside::Edge)
      .value("reflection", Outside::Reflection);
  py::class_<SampleOptions>(module, "SampleOptions").def(py::init<Interpolation, Outside, bool>());
  py::class_<RegionOptions>(module, "RegionOptions")
      .def(py::init<int64_t, int64_t, int64_t, double, bool, bool>());
  py::class_<FourierOptions>(module, "FourierOptions").def(py::init<bool, bool>());

  module.def("grid_sample", &grid_sample).def("affine_grid", &affine_grid);
  module.def("deform_conv", &deform_conv).def("roi_align", &roi_align);
  module.def("dft", &dft).def("stft", &stft).def("mel_weights", &mel_weights);
}

void bind_attention(py::module_& module) {
  using Reach = std::optional<int64_t>;
  py::class_<AttentionOptions>(module, "AttentionOptions")
      .def(py::init<Real, double, Reach, Reach, Index, bool>(), "scale"_a, "soft_cap"_a = 0,
           "behind"_a = py::none(), "ahead"_a = py::none(), "first_position"_a = 0,
           "has_double_softmax"_a = false);

  module.def("attention", fields_of<&attention, &Attended::result, &Attended::scores,
                                    &Attended::capped, &Attended::logits, &Attended::weights>());
  module.def("split_heads", &split_heads).def("merge_heads", &merge_heads);
  module.def("rotary_embedding", &rotary_embedding);
}

void bind_recurrences(py::module_& module) {
  py::enum_<Cell>(module, "Cell")
      .value("RNN", Cell::Plain)
      .value("GRU", Cell::Gru)
      .value("LSTM", Cell::Lstm);
  py::class_<Activation>(module, "Activation").def(py::init<std::string, std::vector<double>>());
  py::class_<Direction>(module, "Direction")
      .def(py::init<Tensor, Tensor, Tensor, Tensor, Tensor, std::vector<Tensor>,
                    std::vector<Activation>, bool>());
  py::class_<RecurrentOptions>(module, "RecurrentOptions")
      .def(py::init<Cell, Real, Real, bool, bool, decltype(RecurrentOptions::before_product)>(),
           "cell"_a, "gate_limit"_a = py::none(), "cell_limit"_a = py::none(),
           "resets_product"_a = false, "couples_gates"_a = false, "before_product"_a = py::none());

  module.def("recurrent", &recurrent);
  module.def("svdf_step", fields_of<&svdf_step, &Filtered::sums, &Filtered::memory>());
}

}  // namespace

void bind_layers(py::module_& module) {
  bind_windows(module);
  bind_normalizations(module);
  bind_resize(module);
  bind_sampling(module);
  bind_attention(module);
  bind_recurrences(module);
}

}  // namespace plait::python
