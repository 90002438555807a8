#include <gtest/gtest.h>

#include <algorithm>

#include "plait/ir/interpreter.h"
#include "plait/ir/text.h"
#include "plait/ir/verify.h"

namespace plait {
namespace {

Graph chain(int length) {
  const Tensor input = placeholder("x", DType::Int32, {});
  const Expr one = literal(DType::Int32, 1);
  Tensor last = input;
  for (int step = 0; step < length; ++step) last = compute("step", {}, read(last, {}) + one);
  return {{input}, {{"y", last}}};
}

TEST(LongChain, IsBuiltOrderedAndDestroyedWithoutRecursion) {
  std::weak_ptr<const TensorNode> first;
  {
    const Graph graph = chain(100'000);
    const std::vector<Tensor> order = topological_order(graph);
    ASSERT_EQ(order.size(), 100'001);
    EXPECT_TRUE(std::ranges::is_sorted(order, {}, &TensorNode::id));
    first = order[1];
  }
  EXPECT_TRUE(first.expired());
}

TEST(LongChain, IsPrintedParsedVerifiedAndInterpreted) {
  const Graph graph = parse_graph(to_string(chain(20'000)));
  verify(graph);
  const Array zero = Array::allocate(DType::Int32, {});
  zero.set(0, Scalar::from_int(DType::Int32, 0));
  EXPECT_EQ(interpret(graph, {zero})[0].get(0).as_int(), 20'000);
}

}  // namespace
}  // namespace plait
