#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/driver/options.h"
#include "plait/driver/report.h"
#include "plait/driver/run_sizes.h"
#include "plait/passes/work.h"
#include "plait/target/machine.h"

namespace plait {

/// Where in an input an output is.
struct Alias {
  size_t input = 0;
  int64_t byte_offset = 0;
};

/// A graph, compiled and loaded. Several threads may run one at the same time. If it calls an
/// accelerator, they take turns.
class Module {
 public:
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The hidden variables, which are among neither of those, and what each starts as.
  const std::vector<Port>& state() const;
  const std::vector<Array>& initial_state() const;
  /// Set if the output is left in an input's memory. `run` copies it out only if given another
  /// place.
  const std::optional<Alias>& alias(size_t output) const;
  /// Empty unless it has free dimensions or random operators.
  const SizeTable& sizes() const;
  /// Each run takes the next. They start at 0.
  int64_t next_draw_number() const;
  void set_next_draw_number(int64_t number) const;
  const Report& report() const;
  int threads() const;
  const Machine& machine() const;
  /// One for each of the report's kernels.
  std::vector<Work> work() const;
  /// The text of "graph" (after fusion), "tir", "llvm", "asm" or "c".
  std::string source(std::string_view stage) const;
  /// Every nest's steps, as text that parse_schedules takes.
  const std::string& schedule() const;
  /// The graph that it was compiled from, but reading this module's weights wherever that is
  /// possible, so that keeping it costs little. unpack_weights undoes this.
  Graph sharing_weights(const Graph& source) const;

  /// One dense, row-major buffer for each port, aligned for its type and as the port says. After
  /// the inputs comes the state, which is only read, and after the outputs room for the next state.
  /// Allocates nothing after a thread's first call. Throws Error if an index that was loaded from a
  /// tensor is out of range, or if an accelerator's call fails. `seconds` is empty, or gets the
  /// duration of each of the report's kernels.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs,
           std::span<double> seconds = {}) const;
  /// The same, for a module that has sizes. An output needs room for `sizes.shape_of` its dims, and
  /// has that shape afterwards. Each variable needs the room of the larger of its two ports, and
  /// one that is appended to must be at the same address in both lists.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs, RunSizes& sizes,
           std::span<double> seconds = {}) const;
  /// The ports that the next state is stored to.
  std::span<const Port> next_state() const;
  /// Checks the inputs, and allocates the outputs that have no alias. The state is the initial one.
  std::vector<Array> run(const std::vector<Array>& inputs) const;

 private:
  friend Module compile(const Graph& graph, const Options& options);
  friend struct SavedCode;
  struct State;
  std::shared_ptr<const State> state_;
};

Module compile(const Graph& graph, const Options& options = {});

}  // namespace plait
