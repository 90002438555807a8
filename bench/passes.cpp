// Each pass's own running time on graphs of 100, 1,000 and 10,000 operators. A benchmark is named
// FAMILY/NODES, and has a counter for each pass: its seconds. No machine code is generated.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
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

// The least that any pass does. It is linear, so its growth beyond that is the caches' doing.
double seconds_to_walk(const Graph& graph) {
  const auto start = std::chrono::steady_clock::now();
  benchmark::DoNotOptimize(topological_order(graph));
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void time_passes(benchmark::State& state, Graph (*family)(int64_t)) {
  const Graph graph = family(state.range(0));
  std::vector<PassTime> times{{"(walk)", seconds_to_walk(graph)}};
  for ([[maybe_unused]] const auto iteration : state) {
    std::ranges::move(run_pipeline(graph, {.threads = 1}).times, std::back_inserter(times));
  }
  // Counters are sorted by name.
  for (size_t i = 0; i < times.size(); ++i) {
    state.counters[fmt::format("{:02} {}", i, times[i].name)] = times[i].seconds;
  }
}

void add_family(const char* name, Graph (*family)(int64_t)) {
  benchmark::RegisterBenchmark(name, time_passes, family)
      ->RangeMultiplier(10)
      ->Range(100, 10'000)
      ->Iterations(1)
      ->Unit(benchmark::kMillisecond);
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
