#include "test_cases.h"

#include <algorithm>

#include "plait/codegen/llvm.h"
#include "plait/driver/pipeline.h"
#include "plait/ir/error.h"
#include "runner.h"

namespace plait {
namespace {

// Runs with state go on until their ports fill so much flash, so that rings come round.
constexpr int64_t kBytesOfRuns = 4096, kMinRuns = 2, kMaxRuns = 32;

// Wide integers are 0 or 1, since many are indices or masks.
Array arbitrary(const Port& port, uint64_t run) {
  const Array array = Array::allocate(port.dtype, port.shape);
  const bool is_narrow =
      is_integer(port.dtype) && port.dtype != DType::Bool && byte_size(port.dtype) <= 2;
  for (int64_t i = 0, size = array.size(); i < size; ++i) {
    const auto bits = static_cast<int16_t>(Digest().add(run).add(static_cast<uint64_t>(i)).low);
    array.set(i, is_float(port.dtype) ? Scalar::from_float(port.dtype, bits / 32768.0)
                                      : Scalar::from_int(port.dtype, is_narrow ? bits : bits & 1));
  }
  return array;
}

Array copy_of(const Array& array) {
  const Array copy = Array::allocate(array.dtype, array.shape);
  std::copy_n(array.data.get(), array.bytes(), copy.data.get());
  return copy;
}

}  // namespace

std::vector<codegen::TestCase> make_test_cases(const Graph& graph, const Options& options) {
  if (!graph.sizes.empty()) {
    fail(ErrorKind::Unsupported,
         "self_test: received a model in which '{}' is free, expected fixed shapes and no random "
         "operators",
         graph.sizes.sizes[0].name());
  }
  // The passes for C round as an accelerator does.
  const Options plain{.target = options.accelerator ? Target::C : options.target,
                      .threads = 1,
                      .disable = options.disable};
  const Compilation compilation = run_pipeline(graph, plain);
  const Program& program = compilation.program;
  const Runner run =
      load_with_llvm(program, codegen::compile_objects(program.kernels, compilation.machine), 1);

  std::vector<Array> state;
  std::ranges::transform(program.initial_state, std::back_inserter(state), copy_of);
  const auto inputs = std::span(program.inputs).first(program.inputs.size() - state.size());
  const auto outputs = std::span(program.outputs).first(program.outputs.size() - state.size());
  std::vector<codegen::TestCase> cases;
  int64_t bytes = 0;
  do {
    codegen::TestCase test;
    std::vector<const void*> sources;
    std::vector<void*> results;
    for (const Port& port : inputs) {
      const uint64_t seed = (cases.size() * inputs.size()) + sources.size();
      sources.push_back(test.inputs.emplace_back(arbitrary(port, seed)).data.get());
      bytes += port.bytes();
    }
    for (const Port& port : outputs) {
      results.push_back(
          test.outputs.emplace_back(Array::allocate(port.dtype, port.shape)).data.get());
      bytes += port.bytes();
    }
    const std::vector<Array> before = state;
    for (size_t i = 0; i < state.size(); ++i) {
      if (!program.inputs[inputs.size() + i].is_appended) state[i] = copy_of(before[i]);
      sources.push_back(before[i].data.get());
      results.push_back(state[i].data.get());
    }
    if (const std::optional<size_t> failed = run(sources, results, {})) {
      fail(ErrorKind::Index, "self_test: arbitrary inputs put an index out of range in '{}'",
           program.calls[*failed].tensor);
    }
    cases.push_back(std::move(test));
  } while (!state.empty() && std::ssize(cases) < (bytes < kBytesOfRuns ? kMaxRuns : kMinRuns));
  return cases;
}

}  // namespace plait
