// The passes on integer layers.
#include "passes/support.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// Channels 1, 3, 5 and 7 of h have no weights. Of those, 1 and 3 are 0, and 5 and 7 are not.
constexpr const char* kLayers = R"(
    input x: int32[3, 2]
    constant v: int32[8, 2] = {1, 2, 0, 0, 3, -4, 0, 0, 5, 6, 0, 0, -7, 8, 0, 0}
    constant b: int32[8] = {1, -2, 3, -4, 5, 6, 7, 8}
    constant w: int32[2, 8] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}
    h[p: 3, c: 8] = max(sum(k: 2, x[p, k] * v[c, k]) + b[c], int32(0))
)";

int64_t channels_left(const std::string& text) {
  const Graph graph = parse_graph(kLayers + text + "\noutput y");
  const Graph result = fold_constants(fold_channels(graph), interpret_constants);
  expect_computes(result, graph);
  const std::vector<Tensor> order = topological_order(result);
  return (*std::ranges::find(order, "h", &TensorNode::name))->shape.back();
}

TEST(FoldChannels, MovesConstantOnesIntoTheNextBias) {
  EXPECT_EQ(channels_left("y[p: 3, o: 2] = sum(c: 8, h[p, c] * w[o, c]) + b[o]"), 4);
  EXPECT_EQ(channels_left("y[p: 3] = sum(c: 8, h[p, c])"), 4);
}

TEST(FoldChannels, FollowsThemThroughADepthwiseLayer) {
  EXPECT_EQ(channels_left(R"(d[p: 2, c: 8] = sum(k: 2, h[p + k, c] * w[k, c])
                             y[p: 2, o: 2] = sum(c: 8, d[p, c] * w[o, c]))"),
            4);
}

TEST(FoldChannels, DropsThoseThatNothingWeighs) {
  EXPECT_EQ(channels_left(R"(constant u: int32[8] = {1, 0, 0, 0, 2, 0, 0, 0}
                             y[p: 3] = sum(c: 8, (h[p, c] + x[p, 0]) * u[c]))"),
            4);
}

TEST(FoldChannels, KeepsOnesThatDifferFromThePadding) {
  EXPECT_EQ(channels_left(R"(
      d[p: 3, c: 8] = sum(k: 2, (if p + k < 3 then h[p + k, c] else int32(0)) * w[k, c])
      y[p: 3, o: 2] = sum(c: 8, d[p, c] * w[o, c]))"),
            8);
}

TEST(FoldChannels, KeepsOnesThatAreSeenOrCounted) {
  for (const char* text : {
           "y[p: 3] = sum(c: 8, h[p, c])  output h",
           "y[p: 3] = sum(c: 8, h[p, c]) + h[p, 5]",
           "y[p: 3] = max(c: 8, h[p, c])",
           "y[p: 3] = sum(c: 8, h[p, 7 - c])",
           "y[p: 3] = sum(c: 8, if c < 6 then h[p, c] else int32(0))",
           "y[p: 3] = sum(c: 8, h[p, c] * x[p, 0])",
           "input z: int32[8]  y[p: 3] = sum(c: 8, h[p, c] * z[c])",
       }) {
    EXPECT_EQ(channels_left(text), 8) << text;
  }
}

constexpr const char* kShifted = R"(
    input x: int8[4]
    constant w: int32[2, 2] = {1, 2, 3, 4}
    y[p: 3, o: 2] = sum(k: 2, ({}) * w[o, k])
    output y)";

bool folds_zero_point(const char* factor, bool pads) {
  std::string text = kShifted;
  const Graph graph = parse_graph(text.replace(text.find("{}"), 2, factor));
  const Graph result = fold_constants(fold_zero_points(graph, pads), interpret_constants);
  expect_computes(result, graph);
  return to_string(result).find("y.bias") != std::string::npos;
}

TEST(FoldZeroPoints, MovesOneIntoTheBias) {
  EXPECT_TRUE(folds_zero_point("int32(x[p + k]) - int32(3)", false));
}

TEST(FoldZeroPoints, PadsWithItOnlyIfAsked) {
  const char* padded = "if p + k < 3 then int32(x[p + k]) - int32(3) else int32(0)";
  EXPECT_TRUE(folds_zero_point(padded, true));
  EXPECT_FALSE(folds_zero_point(padded, false));
}

TEST(FoldZeroPoints, KeepsOneThatTheInputCannotHold) {
  EXPECT_FALSE(
      folds_zero_point("if p + k < 3 then int32(x[p + k]) - int32(300) else int32(0)", true));
}

}  // namespace
}  // namespace plait
