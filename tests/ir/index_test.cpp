#include <limits>

#include "plait/ir/rewrite.h"
#include "plait/ir/text.h"
#include "random_index.h"
#include "support.h"

namespace plait {
namespace {

constexpr int kSeeds = 1500;

std::string context(const IndexSpace& space, const Sample& sample) {
  return sample.recipe + " became " + to_string(sample.index) + " over " + space.axes();
}

TEST(IndexProperty, SimplifyingKeepsEveryValueAndRangeHoldsIt) {
  for (int seed = 0; seed < 2 * kSeeds; ++seed) {
    IndexSpace space(seed);
    const Sample sample = space.tree(1 + (seed % 6));
    ASSERT_EQ(space.evaluate(sample.index), sample.values) << context(space, sample);
    ASSERT_LE(sample.index.range().min, std::ranges::min(sample.values)) << context(space, sample);
    ASSERT_GE(sample.index.range().max, std::ranges::max(sample.values)) << context(space, sample);
  }
}

TEST(IndexProperty, StrideIsTheStepBetweenNeighbours) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    IndexSpace space(seed);
    const Sample sample = space.tree(3);
    const size_t axis = seed % 3;
    const std::optional<int64_t> stride = sample.index.stride(space.vars[axis]);
    ASSERT_TRUE(stride || !sample.index.is_affine());
    for (int64_t point = 0; stride && point < space.size(); ++point) {
      if (space.coordinate(point, axis) == 0) continue;
      ASSERT_EQ(sample.values[point] - sample.values[point - space.step(axis)], *stride)
          << context(space, sample);
    }
  }
}

TEST(IndexProperty, SpanHoldsEveryValueWithoutTheVaryingVariables) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    IndexSpace space(seed);
    const Sample sample = space.tree(4);
    const auto varying = std::span(space.vars).subspan(seed % 2, 1 + (seed / 2 % 2));
    const Span span = span_of(sample.index, varying);
    for (const Var& var : varying) ASSERT_FALSE(span.min.depends_on(var));
    for (int64_t point = 0; point < space.size(); ++point) {
      const int64_t offset = sample.values[point] - space.evaluate(span.min, point);
      ASSERT_TRUE(offset >= 0 && offset < span.extent) << context(space, sample);
    }
  }
}

TEST(IndexProperty, UndecidedConditionsHoldAtTheSamePoints) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    IndexSpace space(seed);
    std::vector<Sample> samples;
    Conditions conditions;
    for (int count = 0; count <= seed % 3; ++count) {
      const Sample tree = space.tree(3);
      samples.push_back(IndexSpace::combine(
          '-', tree, space.constant(tree.values[space.between(0, space.size() - 1)])));
      conditions.push_back(samples.back().index);
    }
    const std::optional<Conditions> open = undecided(conditions);
    for (int64_t point = 0; point < space.size(); ++point) {
      const auto held = [&](const Sample& sample) { return sample.values[point] >= 0; };
      const auto holds = [&](const Index& index) { return space.evaluate(index, point) >= 0; };
      ASSERT_EQ(open && std::ranges::all_of(*open, holds), std::ranges::all_of(samples, held))
          << "seed " << seed;
    }
  }
}

TEST(IndexProperty, SubstitutionIsComposition) {
  for (int seed = 0; seed < kSeeds / 2; ++seed) {
    IndexSpace space(seed);
    const Sample sample = space.tree(3);
    Substitution substitution;
    std::vector<int64_t> source(space.size());
    for (size_t axis = 0; axis < 3; ++axis) {
      const Sample value =
          IndexSpace::combine('%', space.tree(2), space.constant(space.vars[axis].extent()));
      substitution.emplace_back(space.vars[axis], value.index);
      for (int64_t point = 0; point < space.size(); ++point)
        source[point] += value.values[point] * space.step(axis);
    }
    const Index composed = substitute(sample.index, substitution);
    for (int64_t point = 0; point < space.size(); ++point) {
      ASSERT_EQ(space.evaluate(composed, point), sample.values[source[point]]) << "seed " << seed;
    }
  }
}

Shape random_factors(IndexSpace& space) {
  Shape shape(space.between(1, 4), 1);
  int64_t rest = space.size();
  for (const int64_t prime : {2, 3, 5}) {
    for (; rest % prime == 0; rest /= prime)
      shape[space.between(0, std::ssize(shape) - 1)] *= prime;
  }
  return shape;
}

TEST(IndexProperty, ReshapesCancelCompletely) {
  for (int seed = 0; seed < kSeeds / 2; ++seed) {
    IndexSpace space(seed);
    const Shape original = extents_of(space.vars);
    Index position = flatten(as_indices(space.vars), original);
    for (int step = 0; step < 3; ++step) {
      const Shape shape = random_factors(space);
      const Index next = flatten(unflatten(position, shape), shape);
      ASSERT_EQ(to_string(next), to_string(position))
          << to_string(shape) << " over " << space.axes();
      position = next;
    }
    ASSERT_EQ(unflatten(position, original), as_indices(space.vars));
  }
}

TEST(IndexProperty, ReshapesWithTransposesKeepEveryValue) {
  for (int seed = 0; seed < kSeeds / 3; ++seed) {
    IndexSpace space(seed);
    Index position = flatten(as_indices(space.vars), extents_of(space.vars));
    std::vector<int64_t> expected(space.size());
    for (int64_t point = 0; point < space.size(); ++point) expected[point] = point;
    for (int step = 0; step < 3; ++step) {
      Shape shape = random_factors(space);
      std::vector<Index> indices = unflatten(position, shape);
      std::ranges::reverse(indices);
      std::ranges::reverse(shape);
      position = flatten(indices, shape);
      for (int64_t& value : expected) {
        int64_t rest = std::exchange(value, 0);
        for (const int64_t extent : shape)
          value = (value * extent) + (std::exchange(rest, rest / extent) % extent);
      }
    }
    ASSERT_EQ(space.evaluate(position), expected) << "seed " << seed;
  }
}

TEST(Index, SimplifiesByRanges) {
  const Index i = Var("i", 4);
  const Index j = Var("j", 8);
  const Index f = Var("f", 96);
  EXPECT_EQ(to_string(i + j - i), "j");
  EXPECT_EQ(to_string(Var("one", 1) + i * 0), "0");
  EXPECT_EQ(to_string(floor_div(i * 8 + j, 8)), "i");
  EXPECT_EQ(to_string(floor_mod(i * 8 + j, 8)), "j");
  EXPECT_EQ(to_string(floor_div(i * 8 + j, 16)), "i / 2");
  EXPECT_EQ(to_string(floor_mod(i * 8 + j, 16)), "8*(i % 2) + j");
  EXPECT_EQ(to_string(floor_div(i * 8 + j, 4)), "2*i + j / 4");
  EXPECT_EQ(to_string(floor_div(i - 4, 4)), "-1");
  EXPECT_EQ(to_string(floor_div(floor_div(f, 2), 3)), "f / 6");
  EXPECT_EQ(to_string(floor_mod(floor_mod(f, 12), 4)), "f % 4");
  EXPECT_EQ(to_string(floor_div(f, 8) * 8 + floor_mod(f, 8)), "f");
  EXPECT_EQ(to_string(floor_mod(floor_div(f, 4), 3) * 4 + floor_mod(f, 4)), "f % 12");
  EXPECT_EQ(to_string(min(i, 5)), "i");
  EXPECT_EQ(to_string(max(f + i, f + 3)), "f + 3");
  EXPECT_EQ(min(i, j), min(j, i));
}

TEST(Index, SpanOfAWindowIsTight) {
  const Var tile("tile", 8);
  const std::vector<Var> inner{{"x", 4}, {"r", 3}};
  const Span span = span_of((tile * 4 + inner[0]) * 2 + inner[1] - 1, inner);
  EXPECT_EQ(to_string(span.min), "8*tile - 1");
  EXPECT_EQ(span.extent, 9);
}

TEST(Index, DecidesConditions) {
  const Index i = Var("i", 8);
  EXPECT_EQ(undecided({i, below(i, 8)}), Conditions{});
  EXPECT_EQ(undecided({i - 2, i - 5, i - 2}), Conditions{i - 5});
  EXPECT_EQ(undecided({i - 8}), std::nullopt);
  EXPECT_EQ(undecided({i - 5, below(i, 5)}), std::nullopt);
}

TEST(Index, RefusesOverflowAndNegativeExtents) {
  EXPECT_REFUSED(Var("i", 4) * std::numeric_limits<int64_t>::max(), Error, "overflows");
  EXPECT_REFUSED(Var("i", -1), Error, "the extent -1");
}

}  // namespace
}  // namespace plait
