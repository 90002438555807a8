// The folder for an accelerator's runtime, less its CPU stages. docs/runtimes.md describes it.
#pragma once

#include <span>

#include "plait/codegen/backend.h"
#include "plait/ir/stages.h"

namespace plait::codegen {

/// Throws Error unless `name` is "vulkan", "nnapi", "hailo" or "sophon".
Backend find_backend(std::string_view name);

struct StubLayout {
  struct Stage {
    std::string name;  // Of its emitted model. It is empty if the stage has no work.
    Wiring wiring;
    int64_t arena_bytes = 0;
  };
  std::vector<Stage> stages;
  std::vector<StubPort> inputs, outputs;
  int64_t carried_bytes = 0;
  bool stages_map_weights = false;

  /// The stages take turns at one arena.
  int64_t arena_bytes() const;
};

/// Everything else. `files` are the CPU stages' and the back end's, and `request.weights` is
/// complete.
std::vector<File> complete_stub(std::vector<File> files, const Runtime& runtime,
                                const StubRequest& request, const StubLayout& layout);

/// The C that maps `name`.weights, and then that file.
std::vector<File> weights_files(const WeightsFile& weights, std::string_view name);

}  // namespace plait::codegen
