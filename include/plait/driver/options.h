#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/passes/offload.h"
#include "plait/passes/sizes.h"

namespace plait {

struct Subgraph;
class WeightStore;

/// Which generator makes the CPU's code.
enum class Target : uint8_t { Llvm, C };

struct Options {
  Target target = Target::Llvm;
  /// "native", "generic", or one of LLVM's names.
  std::string cpu = "native";
  /// 0 means one for each CPU that this process may run on.
  int threads = 0;
  /// The most that each free dimension can be. One that the graph computes may bound itself.
  Bounds bounds;
  /// Picks the sequence of the random operators.
  uint64_t seed = 0;
  /// Passes to leave out, from pass_names().
  std::vector<std::string> disable;
  /// The inputs that a run may overwrite.
  std::vector<std::string> donate;
  /// Whether a copy that remains is an Error.
  bool no_copies = false;
  /// Whether inputs and outputs live in the arena, where a run overwrites the inputs.
  bool io_in_arena = false;
  /// Whether emitted code asks a callback for its largest input, a row at a time.
  bool input_by_rows = false;
  /// Whether to emit a function that checks the model on stored inputs.
  bool self_test = false;
  /// The most bytes that the arena may have. It is an Error if no plan is so small.
  std::optional<int64_t> ram_limit;
  /// Whose primitives are called wherever they match.
  std::shared_ptr<const accelerator::Accelerator> accelerator;
  /// These take the place of the automatic ones.
  Schedules schedules;
  /// For checking the cost model: each nest takes the tile with this place in its ranking.
  size_t runner_up = 0;
  /// Whether emitted weights go to a file that is mapped at run time.
  bool weights_file = false;
  /// Modules that are compiled with the same one share the weights that they have in common.
  std::shared_ptr<WeightStore> weight_store;

  /// "vulkan", "nnapi", "hailo" or "sophon", to hand it the subgraphs that it takes.
  std::string runtime;
  /// What the device's buffers hold, for a runtime that offers a choice.
  std::optional<DType> edge_dtype;
  /// See codegen::OnnxWriter. Emitting for Hailo and Sophon needs one.
  std::function<std::string(const Subgraph&)> write_onnx;
  /// Where `compile` finds the runtime's headers.
  std::vector<std::string> include_dirs;
};

/// The optimizing passes, in the order that they run. The result is right without any of them.
std::vector<std::string> pass_names();
/// Throws Error unless each is one of those.
void check_pass_names(const std::vector<std::string>& names);

}  // namespace plait
