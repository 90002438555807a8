#include "plait/driver/saved_code.h"

#include <gmock/gmock.h>

#include "plait/ir/error.h"
#include "plait/ir/stored_text.h"

namespace plait {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kStored = R"(input x: int8[2]  ~ (0.1, -3)
input h: int8[2]
constant w: int8[2] = stored 0
y[i: 2] = x[i] * w[i]  @mul
y_1[i: 2] = y[i] + h[i]  @add  as y  ~ (0.25, 0)
output result = y_1
output next = y
state int8[2] = stored 1
)";

Array pair_of(int64_t first, int64_t second) {
  const Array array = Array::allocate(DType::Int8, {2});
  array.set(0, Scalar::from_int(DType::Int8, first));
  array.set(1, Scalar::from_int(DType::Int8, second));
  return array;
}

StoredText stored_graph() { return {std::string(kStored), {pair_of(2, 3), pair_of(10, 20)}}; }

TEST(StoredText, KeepsNamesQuantizationAndStateAndSharesTheArrays) {
  const StoredText stored = stored_graph();
  const Graph graph = restore_graph(stored);
  EXPECT_EQ(graph.outputs[0].tensor->name, "y");
  EXPECT_EQ(graph.inputs[0]->quantization.value_or(Quantization{}).scale, 0.1);
  EXPECT_EQ(graph.initial_state.at(0).data, stored.arrays[1].data);
  EXPECT_EQ(store_text(graph).text, kStored);
}

TEST(StoredText, RefusesAnArrayThatIsMissingOrOfAnotherSize) {
  const auto with = [](const std::vector<Array>& arrays) {
    return [=] { restore_graph({std::string(kStored), arrays}); };
  };
  EXPECT_THAT(with({pair_of(2, 3)}), ThrowsMessage<Error>(HasSubstr("the 1 stored arrays, got 1")));
  EXPECT_THAT(with({Array::allocate(DType::Int8, {3})}),
              ThrowsMessage<Error>(HasSubstr("expected 2 stored bytes, got 3")));
}

TEST(SavedCode, RunsAfterItsModuleIsGone) {
  const SavedCode saved =
      SavedCode::of(compile(restore_graph(stored_graph()))).value_or(SavedCode{});
  const Module module = saved.restore(false);
  const Array result = module.run({pair_of(4, 5)}).at(0);
  EXPECT_EQ(result.get(0).as_int(), 18);
  EXPECT_EQ(result.get(1).as_int(), 35);
  EXPECT_EQ(module.outputs().at(0).quantization.value_or(Quantization{}).scale, 0.25);
}

}  // namespace
}  // namespace plait
