#include <cmath>
#include <limits>

#include "support.h"

namespace plait {
namespace {

using enum DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
constexpr int64_t kGreatest = std::numeric_limits<int64_t>::max();

int64_t on_integers(Op op, DType type, int64_t a, int64_t b) {
  return apply(op, Scalar::from_int(type, a), Scalar::from_int(type, b)).as_int();
}
double on_floats(Op op, double a, double b) {
  return apply(op, Scalar::from_float(Float32, a), Scalar::from_float(Float32, b)).as_float();
}
double on_float(Op op, double a) { return apply(op, Scalar::from_float(Float32, a)).as_float(); }

uint16_t half_bits(double value) {
  uint16_t bits = 0;
  Scalar::from_float(Float16, value).store(reinterpret_cast<std::byte*>(&bits));
  return bits;
}

TEST(Scalar, IntegersWrapAndNeverTrap) {
  EXPECT_EQ(on_integers(Op::Add, Int8, 127, 1), -128);
  EXPECT_EQ(on_integers(Op::Sub, UInt8, 0, 1), 255);
  EXPECT_EQ(on_integers(Op::Mul, Int16, 300, 300), 24464);
  EXPECT_EQ(on_integers(Op::Div, Int32, -7, 2), -3);
  EXPECT_EQ(on_integers(Op::Rem, Int32, -7, 2), -1);
  EXPECT_EQ(on_integers(Op::Div, Int32, 7, 0), 0);
  EXPECT_EQ(on_integers(Op::Rem, Int32, 7, 0), 0);
  EXPECT_EQ(on_integers(Op::Div, Int64, kLeast, -1), kLeast);
  EXPECT_EQ(on_integers(Op::Rem, Int64, kLeast, -1), 0);
  EXPECT_EQ(on_integers(Op::Div, UInt64, -1, 2), kGreatest);
  EXPECT_EQ(on_integers(Op::Less, UInt64, 1, -1), 1);
  EXPECT_EQ(apply(Op::Abs, Scalar::from_int(Int8, -128)).as_int(), -128);
  EXPECT_EQ(apply(Op::Not, Scalar::from_int(UInt8, 1)).as_int(), 254);
  EXPECT_EQ(apply(Op::Not, Scalar::from_int(Bool, 1)).as_int(), 0);
}

TEST(Scalar, WideOrNegativeShiftsEmptyTheValue) {
  EXPECT_EQ(on_integers(Op::ShiftLeft, Int8, 3, 6), -64);
  EXPECT_EQ(on_integers(Op::ShiftLeft, Int32, 1, 32), 0);
  EXPECT_EQ(on_integers(Op::ShiftLeft, Int32, 1, -1), 0);
  EXPECT_EQ(on_integers(Op::ShiftRight, Int32, -8, 1), -4);
  EXPECT_EQ(on_integers(Op::ShiftRight, Int32, -8, 40), -1);
  EXPECT_EQ(on_integers(Op::ShiftRight, UInt8, 200, 8), 0);
}

TEST(Scalar, FloatsKeepNaNAndRoundToTheirType) {
  EXPECT_EQ(on_floats(Op::Add, 0x1p24, 1), 0x1p24);
  EXPECT_EQ(on_floats(Op::Div, 1, 3), 1.0F / 3.0F);
  EXPECT_EQ(on_floats(Op::Div, -1, 0), -kInfinity);
  EXPECT_EQ(on_floats(Op::Rem, -5.5, 2), -1.5);
  EXPECT_EQ(on_float(Op::Round, 2.5), 2);
  EXPECT_EQ(on_float(Op::Round, -3.5), -4);
  EXPECT_TRUE(std::signbit(on_float(Op::Neg, 0)));
  EXPECT_FLOAT_EQ(on_float(Op::Exp, 1), 2.71828183F);
  EXPECT_FLOAT_EQ(on_float(Op::Erf, 1), 0.84270079F);
  for (const Op op : {Op::Min, Op::Max}) {
    EXPECT_TRUE(std::isnan(on_floats(op, kNaN, 1)) && std::isnan(on_floats(op, 1, kNaN)));
  }
  for (const Op op : {Op::Equal, Op::Less, Op::LessEqual}) EXPECT_EQ(on_floats(op, kNaN, kNaN), 0);
}

TEST(Scalar, CastsSaturateFromFloatsAndRoundOnce) {
  EXPECT_EQ(Scalar::from_float(Int8, -1.9).as_int(), -1);
  EXPECT_EQ(Scalar::from_float(Int8, 300).as_int(), 127);
  EXPECT_EQ(Scalar::from_float(UInt8, -3).as_int(), 0);
  EXPECT_EQ(Scalar::from_float(Int32, kNaN).as_int(), 0);
  EXPECT_EQ(Scalar::from_float(Int64, 0x1p63).as_int(), kGreatest);
  EXPECT_EQ(Scalar::from_float(Int64, -kInfinity).as_int(), kLeast);
  EXPECT_EQ(Scalar::from_float(Bool, kNaN).as_int(), 1);
  EXPECT_EQ(cast(UInt8, Scalar::from_int(Int32, 300)).as_int(), 44);
  EXPECT_EQ(cast(Float32, Scalar::from_int(UInt64, -1)).as_float(), 0x1p64);
  // Just above a tie, which a detour through a double would round onto.
  const int64_t above_tie = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  EXPECT_EQ(cast(Float32, Scalar::from_int(Int64, above_tie)).as_float(), 0x1p60 + 0x1p37);
}

TEST(Scalar, HalvesRoundToEven) {
  EXPECT_EQ(half_bits(1), 0x3c00);
  EXPECT_EQ(half_bits(-0.0), 0x8000);
  EXPECT_EQ(half_bits(0.1), 0x2e66);
  EXPECT_EQ(half_bits(2049), 0x6800);
  EXPECT_EQ(half_bits(2051), 0x6802);
  EXPECT_EQ(half_bits(65519), 0x7bff);
  EXPECT_EQ(half_bits(65520), 0x7c00);
  EXPECT_EQ(half_bits(0x1p-24), 0x0001);
  EXPECT_EQ(half_bits(0x1p-25), 0x0000);
}

TEST(Scalar, EveryHalfSurvivesALoadAndAStore) {
  for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
    const double value = Scalar::load(Float16, reinterpret_cast<std::byte*>(&bits)).as_float();
    ASSERT_EQ(std::isnan(value), (bits & 0x7fff) > 0x7c00);
    ASSERT_TRUE(std::isnan(value) || half_bits(value) == bits) << bits;
  }
}

TEST(Scalar, AnyNonzeroByteIsTrue) {
  const std::byte two{2};
  EXPECT_EQ(Scalar::load(Bool, &two), Scalar::from_int(Bool, 1));
}

TEST(Scalar, IdentitiesAreTheEndsOfTheType) {
  EXPECT_EQ(identity_of(Op::Max, Float32).as_float(), -kInfinity);
  EXPECT_EQ(identity_of(Op::Max, Int8).as_int(), -128);
  EXPECT_EQ(identity_of(Op::Min, UInt16).as_int(), 65535);
  EXPECT_EQ(identity_of(Op::Min, Bool).as_int(), 1);
  EXPECT_EQ(identity_of(Op::Max, Bool).as_int(), 0);
}

TEST(Shape, RefusesWhatCannotBeAddressed) {
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({3, 0, 2}), 0);
  EXPECT_REFUSED(element_count({2, -1}), Error, "(2, -1)");
  EXPECT_REFUSED(element_count({kGreatest, 2}), Error, "at most");
  EXPECT_REFUSED(parse_dtype("float"), Error, "float32");
}

}  // namespace
}  // namespace plait
