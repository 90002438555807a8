#include "plait/ops/nn.h"

#include <cmath>

#include "fixtures.h"

namespace plait::ops {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

TEST(Matmul, MatchesLoops) {
  Values expected(size_t{2} * 3 * 5);
  for (int row = 0; row < 2 * 3; ++row) {
    for (int column = 0; column < 5; ++column) {
      for (int k = 0; k < 4; ++k)
        expected[(row * 5) + column] += ((row * 4) + k) * ((k * 5) + column);
    }
  }
  EXPECT_EQ(values_of(matmul(iota({2, 3, 4}), iota({4, 5}))), expected);
  EXPECT_EQ(values_of(matmul(iota({3}), iota({3}))), Values{5});
}

TEST(Conv, MatchesLoopsInBothLayouts) {
  // One spatial axis of 7, 4 channels in 2 groups, and 6 filters of 3 taps.
  Values expected;
  for (int filter = 0; filter < 6; ++filter) {
    for (int position = 0; position < 3; ++position) {
      double total = filter;
      for (int weight = 0; weight < 2 * 3; ++weight) {
        const int channel = (filter / 3 * 2) + (weight / 3);
        const int source = (position * 2) + (weight % 3 * 2) - 1;
        if (source >= 0 && source < 7) total += ((channel * 7) + source) * ((filter * 6) + weight);
      }
      expected.push_back(total);
    }
  }
  const Tensor x = iota({1, 4, 7});
  const Tensor weights = iota({6, 2, 3});
  ConvOptions options{{{.stride = 2, .dilation = 2, .padding = {1, 2}}}, 2};
  EXPECT_EQ(values_of(conv(x, weights, iota({6}), options)), expected);

  options.layout = Layout::ChannelsLast;
  const auto swap = [](const Tensor& tensor) { return transpose(tensor, {{0, 2, 1}}); };
  EXPECT_EQ(values_of(swap(conv(swap(x), swap(weights), iota({6}), options))), expected);
}

TEST(Conv, IsOneReductionThatReadsItsInputDirectly) {
  const Tensor x = iota({1, 2, 5, 5});
  const Tensor weights = iota({3, 2, 3, 3});
  const Slide padded{.padding = {1, 1}};
  const Tensor result = conv(x, weights, nullptr, {{padded, padded}});
  EXPECT_EQ(result->body->kind, ExprKind::Reduce);
  EXPECT_THAT(result->producers, testing::UnorderedElementsAre(x, weights));
  EXPECT_EQ(result->tag.op, "conv2d");
  EXPECT_EQ(result->tag.attributes.at("before"), (Shape{1, 1}));
}

TEST(Conv, RefusesWeightsForOtherChannels) {
  EXPECT_THAT([] { conv(iota({1, 4, 5}), iota({2, 3, 1}), nullptr, {{Slide{}}}); },
              refuses(ErrorKind::Value,
                      "conv1d: received weights of shape (2, 3, 1), expected 4 channels on axis 1 "
                      "for an input of shape (1, 4, 5) and groups=1"));
}

TEST(Pool, HandlesPaddingAndOverhang) {
  const Tensor x = tensor_of({1, 1, 4}, {-3, -6, -9, -12});
  const PoolOptions options{{3}, {{.stride = 2, .padding = {1, 1}}}, true};
  EXPECT_EQ(values_of(max_pool(x, options)), (Values{-3, -6, -12}));
  EXPECT_EQ(values_of(avg_pool(x, options, false)), (Values{-4.5, -9, -12}));
  EXPECT_EQ(values_of(avg_pool(x, options, true)), (Values{-3, -9, -6}));
}

TEST(Pool, WholeWindowsNeedNoCounts) {
  const Tensor result = avg_pool(iota({1, 1, 4}), {{2}, {{.stride = 2}}}, false);
  EXPECT_EQ(result->producers.size(), 1);
  EXPECT_EQ(values_of(result), (Values{0.5, 2.5}));
}

TEST(Normalization, MatchesTheFormulas) {
  const Tensor x = tensor_of({1, 2}, {1000, 1002});
  const double low = 1 / (1 + std::exp(2.0));
  EXPECT_THAT(values_of(softmax(x, 1)), Pointwise(DoubleNear(1e-6), {low, 1 - low}));
  EXPECT_THAT(values_of(log_softmax(x, 1)),
              Pointwise(DoubleNear(1e-6), {std::log(low), std::log(1 - low)}));

  const Tensor scale = tensor_of({2}, {4, 6});
  EXPECT_EQ(values_of(layer_norm(x, scale, iota({2}), 3, -1)), (Values{-2, 4}));
  const Tensor mean = tensor_of({2}, {990, 1010});
  EXPECT_EQ(values_of(batch_norm(x, scale, iota({2}), mean, tensor_of({2}, {3, 15}), 1, 1)),
            (Values{20, -11}));
}

}  // namespace
}  // namespace plait::ops
