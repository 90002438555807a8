#include "plait/ops/view.h"

#include "fixtures.h"
#include "plait/ops/indexing.h"
#include "plait/ops/resize.h"

namespace plait::ops {
namespace {

Tensor positions(const Shape& shape, const Values& values) {
  return tensor_of(shape, values, DType::Int32);
}

/// The same values, but not as a constant that an operator could look into.
Tensor opaque(const Tensor& tensor) { return flip(tensor, std::vector<int64_t>{}); }

TEST(View, EachIsOneRead) {
  const Tensor x = iota({2, 3});
  const std::vector<std::pair<Tensor, Values>> cases{
      {reshape(x, {-1, 1, 2}), {0, 1, 2, 3, 4, 5}},
      {transpose(x), {0, 3, 1, 4, 2, 5}},
      {flip(x, {{1}}), {2, 1, 0, 5, 4, 3}},
      {broadcast_to(iota({2, 1}), {2, 2}), {0, 0, 1, 1}},
      {slice(x, {-1, NewAxis{}, Slice{.step = -2}}), {5, 3}},
      {slice(x, {Ellipsis{}, Slice{INT64_MAX, INT64_MIN, INT64_MIN}}), {2, 5}},
      {split(x, 3, 1)[1], {1, 4}},
      {pad(iota({3}), {{3, 2}}, Border::Reflect), {1, 2, 1, 0, 1, 2, 1, 0}},
      {pad(iota({3}), {{1, 2}}, Border::Edge), {0, 0, 1, 2, 2, 2}},
      {take(iota({9}), positions({2, 2}, {-1, 6, 5, 3}), 0), {8, 6, 5, 3}},
      {resize(iota({3}), {6}, {}), {0, 0, 1, 1, 2, 2}},
      {resize_by(iota({6}), {0.5}, {.rounding = Rounding::Ceil}), {1, 3, 5}},
  };
  for (const auto& [view, expected] : cases) {
    EXPECT_TRUE(is_static_view(view)) << view->name;
    EXPECT_EQ(values_of(view), expected) << view->name;
  }
}

TEST(View, IrregularPositionsComeFromATable) {
  const Tensor taken = take(iota({9}), positions({2, 2}, {0, 1, 2, -1}), 0);
  EXPECT_FALSE(is_static_view(taken));
  EXPECT_EQ(values_of(taken), (Values{0, 1, 2, 8}));

  // floor(i / 0.55), which is not floor(i * 7 / 3).
  const Tensor shrunk = resize_by(
      iota({7}), {0.55}, {.coordinates = Coordinates::Asymmetric, .rounding = Rounding::Floor});
  EXPECT_FALSE(is_static_view(shrunk));
  EXPECT_EQ(values_of(shrunk), (Values{0, 1, 3}));
}

TEST(View, LinearResizeInterpolatesBetweenNeighbours) {
  EXPECT_EQ(values_of(resize(iota({2}), {4}, {Interpolation::Linear})), (Values{0, 0.25, 0.75, 1}));
}

TEST(View, ConcatenateIsABalancedTree) {
  std::vector<Tensor> parts;
  Values expected;
  for (int part = 0; part < 1024; ++part) {
    parts.push_back(iota({part % 3}));
    for (int i = 0; i < part % 3; ++i) expected.push_back(i);
  }
  const Tensor joined = concatenate(parts, 0);
  EXPECT_LT(joined->body->depth, 16);
  EXPECT_EQ(values_of(joined), expected);
}

TEST(View, PadIsOneGuardedRead) {
  const Tensor padded = pad(iota({1, 2}), {{1, 0}, {0, 1}}, tensor_of({}, {7}));
  EXPECT_EQ(padded->body->kind, ExprKind::If);
  EXPECT_EQ(padded->body->indices.size(), 2);
  EXPECT_EQ(values_of(padded), (Values{7, 7, 7, 0, 1, 7}));
}

TEST(View, RefusesWhatDoesNotFit) {
  EXPECT_THAT(
      [] { reshape(iota({2, 3}), {4, -1}); },
      refuses(ErrorKind::Value,
              "reshape: received shape (4, -1), expected one with the 6 elements of (2, 3)"));
  EXPECT_THAT(
      [] { slice(iota({2}), {-3}); },
      refuses(ErrorKind::Index,
              "slice: received index -3, expected one in [-2, 2) for axis 0 of shape (2,)"));
}

TEST(Indexing, TakeWrapsAndChecksAtRunTime) {
  EXPECT_EQ(values_of(take(iota({2, 3}), opaque(positions({2}, {-1, 0})), 1)),
            (Values{2, 0, 5, 3}));
  EXPECT_THROW(values_of(take(iota({3}), opaque(positions({1}, {-4})), 0)), Error);
}

TEST(Indexing, StridedSetChecksThatTheWholeUpdateFits) {
  const auto set_at = [](double begin, int64_t stride) {
    const Tensor offset = opaque(positions({}, {begin}));
    return values_of(strided_set(iota({5}), tensor_of({2}, {8, 9}), {offset}, {stride}));
  };
  EXPECT_EQ(set_at(2, 2), (Values{0, 1, 8, 3, 9}));
  EXPECT_EQ(set_at(3, -3), (Values{9, 1, 2, 8, 4}));
  EXPECT_THROW(set_at(3, 2), Error);
  EXPECT_THROW(set_at(2, -3), Error);
}

TEST(Indexing, ScatterKeepsTheLastUpdate) {
  const Tensor result =
      scatter(iota({4}), positions({3}, {1, -1, 1}), tensor_of({3}, {7, 8, 9}), 0);
  EXPECT_EQ(result->kind, TensorKind::Update);
  EXPECT_EQ(values_of(result), (Values{0, 9, 2, 8}));
}

}  // namespace
}  // namespace plait::ops
