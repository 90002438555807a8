#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plait/driver/pipeline.h"

namespace plait {

/// What a compiled program does, read off the program itself.
struct Report {
  struct KernelEntry {
    std::string name;
    std::vector<std::string> ops;
    std::string device = "cpu";
  };
  struct CopyEntry {
    std::string op;
    int64_t bytes = 0;
    std::string reason;
    std::optional<size_t> kernel;  // Among `kernels`. None for a runtime's stub.
  };

  std::vector<KernelEntry> kernels;  // One for each call, in order.
  std::vector<CopyEntry> copies;
  int64_t copied_bytes = 0;
  /// What pack_operands stores in another layout, because a product is then faster by more.
  int64_t packed_bytes = 0;
  int64_t arena_bytes = 0;
  /// The most of the arena that any one call needs: no plan for these calls is smaller.
  int64_t peak_live_bytes = 0;
  int64_t weight_bytes = 0;
  /// Multiply-accumulates in the graph as it was given, padding taps included.
  int64_t macs = 0;
  int64_t offloaded_macs = 0;
  int64_t dma_bytes = 0;                             // To and from an accelerator's own memories.
  std::optional<std::vector<NearMiss>> near_misses;  // None with no accelerator or runtime.
};

Report make_report(const Graph& source, const Compilation& compilation);
int64_t count_macs(const Graph& graph);
/// Throws Error if it lists any.
void refuse_copies(const Report& report);

}  // namespace plait
