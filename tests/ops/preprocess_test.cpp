#include "plait/ops/preprocess.h"

#include "fixtures.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/scan.h"

namespace plait::ops {
namespace {

TEST(Preprocess, ReplacesAnImageThatAScanTakesWhole) {
  const Shape shape{1, 3, 1, 2};
  const Tensor image = placeholder("image", DType::Float32, shape);
  const auto doubled = [](const auto& states, const auto&) {
    return Step{{add(states[0], states[0])}};
  };
  const Tensor last = scan(2, doubled, {image}).states[0];

  const Graph graph = preprocess({{image}, {{"y", last}}}, image, {.height = 1, .width = 2});
  verify(graph);
  const Array planes = interpret(graph, {iota({1, 1, 2, 3}, DType::UInt8)->data})[0];
  EXPECT_EQ(values_of(constant("y", planes)), (Values{0, 12, 4, 16, 8, 20}));
}

}  // namespace
}  // namespace plait::ops
