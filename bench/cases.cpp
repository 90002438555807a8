#include "cases.h"

#include <cstring>

#include "by_hand.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/nn.h"
#include "plait/ops/view.h"
#include "values.h"

namespace plait::bench {
namespace {

using Inputs = std::span<const void* const>;

Tensor input(const char* name, const Shape& shape) {
  return placeholder(name, DType::Float32, shape);
}

Tensor weights(const Shape& shape) { return constant("w", random_array(DType::Float32, shape)); }

float* floats(void* data) { return static_cast<float*>(data); }
const float* floats(const void* data) { return static_cast<const float*>(data); }
const float* floats(const Tensor& constant) { return floats(constant->data.data.get()); }

Case reshape() {
  const Tensor x = input("x", {16});
  return {"reshape", {x}, ops::reshape(x, {4, 4}), [](Inputs, void*) {}, Sharing::View};
}

Case shuffle() {
  const Tensor x = input("x", {1, kShuffleChannels, kShuffleSide, kShuffleSide});
  const Tensor scales = weights({kShuffleChannels, 1, 1});
  const Tensor groups = ops::reshape(x, {1, kShuffleGroups, -1, kShuffleSide, kShuffleSide});
  const Tensor shuffled = ops::reshape(ops::transpose(groups, {{0, 2, 1, 3, 4}}), x->shape);
  const auto by_hand = [scales](Inputs inputs, void* y) {
    shuffle_and_scale(floats(inputs[0]), floats(scales), floats(y));
  };
  return {"shuffle", {x}, ops::multiply(shuffled, scales), by_hand};
}

Case concat_cast() {
  constexpr int64_t kChannels = 32;
  std::vector<Tensor> inputs;
  std::vector<Tensor> rows;
  for (const int64_t size : kPartSizes) {
    inputs.push_back(
        placeholder("x" + std::to_string(size), DType::Int8, {1, size / kChannels, kChannels}));
    rows.push_back(ops::reshape(inputs.back(), {1, size}));
  }
  const auto by_hand = [](Inputs inputs, void* y) {
    std::array<const int8_t*, kPartSizes.size()> parts{};
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = static_cast<const int8_t*>(inputs[i]);
    concat_and_cast(parts, static_cast<int32_t*>(y));
  };
  return {"concat_cast", inputs, ops::cast(ops::concatenate(rows, 1), DType::Int32), by_hand};
}

Case convolution(int64_t padding) {
  const Tensor x = input("x", {1, kConvChannels, kConvSide, kConvSide});
  const Tensor w = weights({kConvChannels, kConvChannels, 3, 3});
  const ops::Slide slide{.padding = {padding, padding}};
  const auto by_hand = [w, loop = padding == 0 ? convolve : pad_and_convolve](Inputs inputs,
                                                                              void* y) {
    loop(floats(inputs[0]), floats(w), floats(y));
  };
  return {
      "conv_pad" + std::to_string(padding), {x}, ops::conv(x, w, {}, {{slide, slide}}), by_hand};
}

Case matmul_concat() {
  const Tensor a = input("a", {kMatmulRows, kMatmulDepth});
  const Tensor b = input("b", a->shape);
  const Tensor v = weights({kMatmulDepth, kMatmulColumns});
  const Tensor w = weights(v->shape);
  const Tensor joined = ops::concatenate({ops::matmul(a, v), ops::matmul(b, w)}, 1);
  const auto by_hand = [v, w](Inputs inputs, void* y) {
    matmul_into_half(floats(inputs[0]), floats(v), floats(y));
    matmul_into_half(floats(inputs[1]), floats(w), floats(y) + kMatmulColumns);
  };
  return {"matmul_concat", {a, b}, joined, by_hand};
}

Case strided_set(bool donated) {
  const Tensor table = input("table", {kTableSide, kTableSide});
  const Tensor update = input("update", {kUpdateRows, kUpdateColumns});
  const Tensor updated =
      ops::strided_set(table, update, {kUpdateStart, kUpdateStart}, {kUpdateStride, kUpdateStride});
  const auto by_hand = [donated, bytes = table->bytes()](Inputs inputs, void* y) {
    if (!donated) std::memcpy(y, inputs[0], bytes);
    set_strided(floats(inputs[1]), floats(y));
  };
  if (donated) return {"set_donated", {table, update}, updated, by_hand, Sharing::Donation};
  return {"set_kept", {table, update}, updated, by_hand};
}

}  // namespace

std::vector<Case> fusion_cases() {
  return {reshape(),      shuffle(),       concat_cast(),     convolution(0),
          convolution(1), matmul_concat(), strided_set(true), strided_set(false)};
}

}  // namespace plait::bench
