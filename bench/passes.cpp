// Each pass's own running time on graphs of 100, 1,000 and 10,000 operators. A benchmark is named
// FAMILY/CACHES/NODES, and has a counter for each pass: its seconds. No machine code is generated.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <chrono>
#include <numeric>
#include <string>
#include <vector>

#include "plait/driver/pipeline.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/nn.h"
#include "plait/ops/view.h"
#include "values.h"

namespace plait::bench {
namespace {

constexpr int64_t kSide = 16;

Tensor input(const std::string& name) { return placeholder(name, DType::Float32, {kSide, kSide}); }

Tensor weights(const Shape& shape) { return constant("w", random_array(DType::Float32, shape)); }

// Element-wise work, views and small matrix products, one after another.
Graph chain(int64_t nodes) {
  const Tensor x = input("x");
  Tensor y = x;
  for (int64_t made = 0; made < nodes; made += 10) {
    y = ops::relu(ops::add(ops::matmul(y, weights({kSide, kSide})), weights({kSide})));
    const Tensor shuffled = ops::transpose(ops::reshape(y, {2, kSide / 2, kSide}), {{1, 0, 2}});
    y = ops::multiply(ops::tanh(ops::reshape(shuffled, {kSide, kSide})), y);
    y = ops::transpose(ops::abs(y));
  }
  return {{x}, {{"y", y}}};
}

// Nothing but element-wise work, which fusion would like to make one expression.
Graph elementwise(int64_t nodes) {
  const Tensor x = input("x");
  Tensor y = x;
  for (int64_t made = 0; made < nodes; made += 2) y = ops::abs(ops::subtract(y, x));
  return {{x}, {{"y", y}}};
}

// Many short branches, each from its own input, into one concatenation.
Graph wide(int64_t nodes) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> branches;
  for (int64_t made = 0; made < nodes; made += 4) {
    inputs.push_back(input("x" + std::to_string(made)));
    const Tensor product = ops::matmul(ops::transpose(inputs.back()), weights({kSide, kSide}));
    branches.push_back(ops::reshape(ops::relu(product), {-1}));
  }
  return {inputs, {{"y", ops::concatenate(branches, 0)}}};
}

// Each step also reads the value from half way back, so half of all values are live at once. Every
// fifth is an output.
Graph fan_out(int64_t nodes) {
  std::vector<Tensor> values{input("x")};
  Graph graph{values};
  for (int64_t step = 1; 4 * step <= nodes; ++step) {
    const Tensor product = ops::matmul(values.back(), weights({kSide, kSide}));
    values.push_back(ops::relu(ops::add(product, ops::transpose(values[step / 2]))));
    if (step % 5 == 0) graph.outputs.push_back({"y" + std::to_string(step), values.back()});
  }
  return graph;
}

// Reads more memory than the caches hold.
void evict_caches() {
  static const std::vector<char> bytes = [] {
    size_t total = 0;
    for (const auto& cache : benchmark::CPUInfo::Get().caches) total += cache.size;
    return std::vector<char>(3 * total, 1);
  }();
  benchmark::DoNotOptimize(std::reduce(bytes.begin(), bytes.end()));
}

void time_passes(benchmark::State& state, Graph (*family)(int64_t), bool starts_cold) {
  const Graph graph = family(state.range(0));
  const PassObserver time = [&](std::string_view name, const std::function<void()>& pass) {
    if (starts_cold) evict_caches();
    const auto start = std::chrono::steady_clock::now();
    pass();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    // Counters are sorted by name.
    const std::string counter = fmt::format("{:02} {}", state.counters.size(), name);
    state.counters[counter] = elapsed.count();
  };
  for ([[maybe_unused]] const auto iteration : state) {
    // The least that any pass does. It is linear, so its growth beyond that is the caches' doing.
    time("(walk)", [&] { benchmark::DoNotOptimize(topological_order(graph)); });
    run_pipeline(graph, {.threads = 1}, time);
  }
}

void add_family(const std::string& name, Graph (*family)(int64_t)) {
  for (const bool starts_cold : {true, false}) {
    const std::string title = name + (starts_cold ? "/cold" : "/warm");
    benchmark::RegisterBenchmark(title.c_str(), time_passes, family, starts_cold)
        ->RangeMultiplier(10)
        ->Range(100, 10'000)
        ->Iterations(1)
        ->Unit(benchmark::kMillisecond);
  }
}

}  // namespace
}  // namespace plait::bench

int main(int argc, char** argv) {
  using namespace plait::bench;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  add_family("chain", chain);
  add_family("elementwise", elementwise);
  add_family("wide", wide);
  add_family("fan_out", fan_out);
  benchmark::RunSpecifiedBenchmarks();
}
