#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/driver/options.h"
#include "plait/driver/report.h"

namespace plait {

/// A graph, compiled and loaded. Several threads may run one at the same time.
class Module {
 public:
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  const Report& report() const;
  int threads() const;
  /// The text of "graph" (after fusion), "tir", "llvm" or "asm".
  std::string source(std::string_view stage) const;

  /// One dense, row-major buffer for each port, aligned for its type. Allocates nothing after a
  /// thread's first call. Throws Error if an index that was loaded from a tensor is out of range.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs) const;
  /// Checks the inputs, and allocates the outputs.
  std::vector<Array> run(const std::vector<Array>& inputs) const;

 private:
  friend Module compile(const Graph& graph, const Options& options);
  struct State;
  std::shared_ptr<const State> state_;
};

Module compile(const Graph& graph, const Options& options = {});

}  // namespace plait
