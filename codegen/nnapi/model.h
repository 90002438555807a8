// A subgraph in NNAPI's own terms, where every parameter of an operation is an operand too.
//
//   v3 = conv(v0, v1, v2) before=[1, 1] after=[1, 1] clamp=[0, 6]
//   =>  CONV_2D(v0, v1, v2, 1, 1, 1, 1, 1, 1, FUSED_RELU6)
//
// Types and operations are named as in NeuralNetworksTypes.h, less ANEURALNETWORKS_, so that the
// numbers come from the header that the stub is built with.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/codegen/weights_file.h"
#include "plait/ir/subgraph.h"

namespace plait::codegen::nnapi {

struct Operand {
  std::string_view type;
  Shape shape;  // Empty for a scalar.
  float scale = 0;
  int64_t zero_point = 0;
  std::vector<Scalar> parameter;  // A few values, which are written in the code.
  std::optional<Array> weights;   // Or else these, which go in the weights file.
  std::optional<Array> channel_scales;
  int64_t channel_axis = 0;
};

struct Call {
  std::string_view operation;
  std::vector<size_t> inputs;  // In Model::operands.
  size_t output = 0;
};

struct Model {
  std::vector<Operand> operands;
  std::vector<Call> calls;
  std::vector<size_t> inputs, outputs;
  /// Of the runtime. Reusable executions need 5. A driver may be older, so each call has the oldest
  /// form that serves.
  int feature_level = 5;
};

/// Whether two values give the same meaning to the same bytes, in NNAPI's single precision.
bool is_stored_alike(const Value& a, const Value& b);

/// See Runtime::refusal.
std::optional<std::string> refusal(const Subgraph& subgraph, const Operation& operation);
/// `subgraph` is channels-last, and has nothing that is refused.
Model lower(const Subgraph& subgraph);
/// The C that defines what runtime/stubs/nnapi/stub_nnapi_tables.h declares.
std::string write_tables(const std::vector<Model>& models, const std::string& name,
                         WeightsFile& weights);

}  // namespace plait::codegen::nnapi
