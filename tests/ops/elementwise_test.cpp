#include "plait/ops/elementwise.h"

#include <cmath>

#include "fixtures.h"
#include "plait/ops/reduction.h"

namespace plait::ops {
namespace {

TEST(Elementwise, BroadcastsBothOperands) {
  const Tensor result = subtract(tensor_of({2, 1}, {10, 20}), iota({3}));
  EXPECT_EQ(result->shape, (Shape{2, 3}));
  EXPECT_EQ(values_of(result), (Values{10, 9, 8, 20, 19, 18}));
  EXPECT_EQ(add(iota({0, 1}), iota({3}))->shape, (Shape{0, 3}));
}

TEST(Elementwise, AScalarConstantBecomesALiteral) {
  const Tensor x = placeholder("x", DType::Float32, {4});
  const Tensor square = power(x, tensor_of({}, {2}));
  EXPECT_EQ(square->producers, std::vector{x});
  EXPECT_TRUE(is_apply(square->body, Op::Mul));
}

TEST(Elementwise, IntegerPowerIsRepeatedMultiplication) {
  Values expected;
  for (uint32_t base = 0; base < 6; ++base) {
    uint8_t product = 1;
    for (int exponent = 0; exponent < 9; ++exponent, product *= base) expected.push_back(product);
  }
  EXPECT_EQ(values_of(power(iota({6, 1}, DType::UInt8), iota({9}, DType::UInt8))), expected);
}

TEST(Elementwise, Float16RoundsOnlyAtTheEnd) {
  // exp(12) is beyond Float16, so rounding each step would give 0.
  const Scalar expected = Scalar::from_float(DType::Float16, 1 / (1 + std::exp(12.0)));
  EXPECT_EQ(values_of(sigmoid(tensor_of({}, {-12}, DType::Float16))), Values{expected.as_float()});
}

TEST(Elementwise, RefusesOperandsThatDoNotFit) {
  EXPECT_THAT([] { add(iota({2}), iota({3})); },
              refuses(ErrorKind::Value,
                      "add: received shapes (2,) and (3,), expected ones that broadcast together"));
  EXPECT_THAT([] { less(iota({2}), iota({2}, DType::Int8)); },
              refuses(ErrorKind::Type,
                      "less: received float32 and int8, expected operands of one dtype; cast one "
                      "of them"));
  EXPECT_THAT(
      [] { exp(iota({2}, DType::Int8)); },
      refuses(ErrorKind::Type, "exp: received int8, expected a float dtype; cast it first"));
}

TEST(Reduction, MatchesLoops) {
  Values sums(3);
  for (int i = 0; i < 24; ++i) sums[i / 4 % 3] += i;
  const Tensor total = sum(iota({2, 3, 4}), {{0, -1}}, true);
  EXPECT_EQ(total->shape, (Shape{1, 3, 1}));
  EXPECT_EQ(total->body->kind, ExprKind::Reduce);
  EXPECT_EQ(values_of(total), sums);
  EXPECT_EQ(values_of(mean(iota({2, 3}), {{1}})), (Values{1, 4}));
  EXPECT_EQ(values_of(prod(iota({0}))), Values{1});
}

TEST(Reduction, TheFirstExtremeOrNanWins) {
  const Tensor x = tensor_of({2, 4}, {1, 5, 5, 1, 9, 0, NAN, NAN});
  EXPECT_EQ(values_of(argmax(x, 1)), (Values{1, 2}));
  EXPECT_EQ(values_of(argmin(x, 1)), (Values{0, 2}));
  EXPECT_EQ(values_of(argmax(x)), Values{6});
}

TEST(Reduction, AnEmptyAxisHasNoExtreme) {
  EXPECT_THAT([] { max(iota({2, 0}), {{1}}); },
              refuses(ErrorKind::Value,
                      "max: received shape (2, 0), expected at least one element along axes (1,)"));
}

}  // namespace
}  // namespace plait::ops
