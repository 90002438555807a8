#pragma once

#include <mutex>

#include <atomic>
#include "plait/driver/module.h"
#include "plait/driver/weights.h"
#include "plait/ir/stored_text.h"
#include "runner.h"

namespace plait {

struct Module::State {
  Machine machine;
  Program program;
  std::vector<Packing> packings;
  std::vector<Port> inputs, outputs, variables;
  std::string graph_text;  // The graph itself would keep the weights that passes derived.
  std::string schedule;
  Report report;
  int threads = 1;
  Runner runner;
  std::vector<std::optional<Alias>> aliases;
  bool has_device = false;
  bool is_stub = false;  // The program then has only its ports.
  mutable std::mutex device;
  mutable std::atomic<int64_t> draws = 0;

  /// The kernels' code, where that is all that a saved module needs to run.
  std::optional<std::vector<std::string>> objects;
  /// In a restored module `program`'s kernels have no bodies. Those are here, until they are
  /// needed.
  std::optional<StoredText> unparsed;

  void load_on_cpu(const Graph& graph, const Options& options);
  void load_on_runtime(const Graph& graph, const Options& options);
  /// `sizes` may be null.
  void run(std::span<const void* const> sources, std::span<void* const> destinations,
           const RunSizes* sizes, std::span<double> seconds) const;
  /// Fills in the ports and the aliases from the program.
  void describe_ports();
  Program whole_program() const { return unparsed ? restore_program(*unparsed) : program; }
};

}  // namespace plait
