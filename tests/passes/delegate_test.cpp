// What a runtime is handed. The Python tests run the results.
#include "plait/passes/delegate.h"

#include "passes/support.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/nn.h"
#include "plait/ops/view.h"

namespace plait {
namespace {

using testing::ElementsAre;

Tensor filled(const Shape& shape, double value) {
  const Array data = Array::allocate(DType::Float32, shape);
  for (int64_t i = 0; i < data.size(); ++i) data.set(i, Scalar::from_float(data.dtype, value));
  return constant("c", data);
}

Tensor conv(const Tensor& x, int64_t filters) {
  return ops::conv(x, filled({filters, x->shape[1], 1, 1}, 2), filled({filters}, 3),
                   {.slides = {{}, {}}});
}

Delegation split(const Graph& graph, Runtime runtime = {}) {
  runtime.name = "device";
  runtime.refusal = [](const Subgraph&, const Operation& operation) {
    return operation.kind == OperationKind::Tanh ? std::optional<std::string>("no") : std::nullopt;
  };
  return delegate(graph, runtime, [](const Graph& known) { return interpret(known, {}); }, true);
}

const Tensor& image() {
  static const Tensor x = placeholder("x", DType::Float32, {2, 3, 4, 5});
  return x;
}

TEST(Delegation, CancelsTransposesAndMergesEpilogues) {
  const Tensor first = ops::relu(ops::multiply(conv(image(), 6), filled({6, 1, 1}, 5)));
  const Tensor y = ops::sin(ops::add(conv(first, 6), first));
  const Delegation result = split({{image()}, {{"y", y}}});
  ASSERT_EQ(result.plan.parts.size(), 1);
  const Subgraph& subgraph = result.plan.parts[0].subgraph;
  EXPECT_EQ(to_string(subgraph), R"(inputs v0
v3: float32[2, 4, 5, 6] = conv(v0, v1, v2) clamp=[0, inf]
v6: float32[2, 4, 5, 6] = conv(v3, v4, v5)
v7: float32[2, 4, 5, 6] = add(v6, v3)
outputs v7
)");
  EXPECT_EQ(subgraph.values[1].data->get(0).as_float(), 10);
  EXPECT_EQ(subgraph.values[2].data->get(0).as_float(), 15);
  EXPECT_EQ(result.plan.frames, 2);
}

TEST(Delegation, DoesNotMergeIntoAResultWithASecondReader) {
  const Tensor sums = conv(image(), 6);
  const Delegation result =
      split({{image()}, {{"a", sums}, {"b", ops::relu(sums)}}}, {.is_channels_last = false});
  EXPECT_EQ(to_string(result.plan.parts[0].subgraph), R"(inputs v0
v3: float32[2, 6, 4, 5] = conv(v0, v1, v2)
v4: float32[2, 6, 4, 5] = clamp(v3) clamp=[0, inf]
outputs v3, v4
)");
  EXPECT_EQ(result.inputs[0].edge, 0);
  EXPECT_EQ(result.outputs[1].edge, 2);
  for (const CpuSegment& segment : result.segments) EXPECT_TRUE(segment.graph.outputs.empty());
}

TEST(Delegation, SharesAnEdgeOnlyWhereTheRuntimeCan) {
  const Tensor first = conv(image(), 6);
  const Graph graph{{image()}, {{"y", ops::add(conv(ops::tanh(first), 6), first)}}};
  const Delegation shared = split(graph, {.shares_edges = true});
  EXPECT_THAT(shared.plan.parts[0].outputs, ElementsAre(1));
  EXPECT_THAT(shared.plan.parts[1].inputs, ElementsAre(2, 1));
  EXPECT_THAT(split(graph).plan.parts[1].inputs, ElementsAre(2, 3));
  ASSERT_EQ(shared.near_misses.size(), 1);
  EXPECT_EQ(shared.near_misses[0].reason, "no");
}

TEST(Delegation, KeepsTheSubgraphsWithTheMostWork) {
  // For each of 40 pixels, these take 3x8, 8x2, 2x4 and 4x9 multiply-adds.
  Tensor y = image();
  for (const int64_t filters : {8, 2, 4, 9}) y = ops::tanh(conv(y, filters));
  const Graph graph{{image()}, {{"y", y}}};
  const auto crowded_out = [](const Delegation& result) {
    return std::ranges::count_if(result.near_misses, [](const NearMiss& miss) {
      return miss.op == "conv2d" && miss.reason.starts_with("the device holds");
    });
  };
  const Delegation all = split(graph, {.most_subgraphs = 4});
  EXPECT_EQ(all.plan.parts.size(), 4);
  EXPECT_EQ(crowded_out(all), 0);
  const Delegation two = split(graph, {.most_subgraphs = 2});
  EXPECT_EQ(two.plan.parts.size(), 2);
  EXPECT_EQ(two.offloaded_macs, 40 * (3 * 8 + 4 * 9));
  EXPECT_EQ(crowded_out(two), 2);
}

TEST(Delegation, CountsNoFramesIfTheyMix) {
  const Tensor y = ops::sin(ops::flip(conv(image(), 6), std::vector<int64_t>{0}));
  EXPECT_EQ(split({{image()}, {{"y", y}}}).plan.frames, 1);
}

}  // namespace
}  // namespace plait
