// A whole compiled graph: kernels, the order to call them in, and where every buffer lives.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "plait/ir/sizes.h"
#include "plait/ir/stmt.h"

namespace plait {

/// A function that runs `body` for a range of values of `task`. It never allocates. Different
/// tasks may run at once, each thread with its own value of `worker`, which selects its scratch.
/// All the tasks run once for each value of `wave`, and finish before the next wave starts.
struct Kernel {
  std::string name;
  /// Every buffer that the body uses, but for Local ones. Two may be the same memory.
  std::vector<Buffer> parameters;
  Var wave{"wave", 1};
  Var task{"task", 1};
  Var worker{"worker", 1};
  Stmt body;
};

/// A buffer from one of its elements on.
struct Argument {
  Buffer buffer;
  int64_t offset = 0;
};

struct Call {
  size_t kernel = 0;  // In Program::kernels. Calls that do the same work share one.
  std::vector<Argument> arguments;
  /// The tensor that this call makes, and the operators fused into it.
  std::string tensor;
  std::vector<std::string> ops;
};

/// An input or an output: dense and row-major, from `place` on. An output's place is in an input's
/// buffer if it is a view of that input, or overwrites a donated one.
struct Port {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;
  Argument place;
  std::optional<Quantization> quantization;
  int64_t alignment = 1;  // In bytes, where an accelerator needs more than the type does.

  /// Empty unless it has free dimensions. It is then dense at each run's own lengths.
  Dims free_dims;
  /// Whether it is hidden state that a run only appends to, as a cache or a ring is. That has one
  /// copy, which is row-major at `shape` in every run.
  bool is_appended = false;
  /// For an input that a callback gives a row at a time. Its buffer then stands for that callback.
  std::optional<size_t> row_axis;
  /// For an output of an incremental model that keeps the time axis: see docs/streaming.md.
  std::optional<int64_t> delay;

  Dims dims() const { return free_dims.empty() ? Dims(shape) : free_dims; }
  /// At most.
  int64_t bytes() const { return element_count(shape) * byte_size(dtype); }
};

struct Program {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Kernel> kernels;
  std::vector<Call> calls;
  /// The first byte of each Arena buffer. The arena's contents do not matter between runs.
  std::unordered_map<Buffer, int64_t> arena_offsets;
  int64_t arena_bytes = 0;
  std::vector<Array> initial_state;  // See Graph.
  SizeTable sizes;
};

/// In order of first use.
std::vector<ExternFunction> extern_functions(std::span<const Kernel> kernels);

/// The buffers that Invokes point into, each with the alignment in bytes that they need of it.
std::unordered_map<Buffer, int64_t> invoked_buffers(const Stmt& body);
std::unordered_map<Buffer, int64_t> invoked_buffers(const Program& program);

}  // namespace plait
