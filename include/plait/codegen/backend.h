// What each accelerator runtime adds to a stub. Its fixed files are in runtime/stubs/NAME, where
// `stub_` and `STUB_` stand for the model's name. What depends on the model is generated here.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "plait/codegen/weights_file.h"
#include "plait/ir/subgraph.h"
#include "plait/ops/preprocess.h"

namespace plait::codegen {

struct File {
  std::string name, contents;
};

/// The bytes of an ONNX model of a channels-first float subgraph, with the inputs input0, input1
/// and so on, and the outputs output0, output1 and so on.
using OnnxWriter = std::function<std::string(const Subgraph&)>;

struct StubRequest {
  std::string name;  // A C identifier, which starts each file's name and each external symbol.
  const DevicePlan& plan;
  WeightsFile& weights;  // It is written as NAME.weights, if anything is added.
  OnnxWriter write_onnx;
  /// Set if this is all that the CPU does before the first subgraph, whose only input it makes.
  std::optional<ops::Preprocessing> preprocessing;
};

struct Backend {
  Runtime runtime;
  /// What `runtime.edge_dtype` may be set to, if there is a choice.
  std::vector<DType> edge_dtypes;
  /// Those that end in .c or .cpp join the build.
  std::function<std::vector<File>(const StubRequest&)> generate;
};

Backend vulkan_backend();
Backend nnapi_backend();
Backend hailo_backend();
Backend sophon_backend();

}  // namespace plait::codegen
