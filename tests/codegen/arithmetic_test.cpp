// Every operation and cast, on the values where they are most likely to go wrong.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "harness.h"

namespace plait::codegen {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

std::vector<DType> all_types() {
  std::vector<DType> types;
  for (int type = 0; type <= static_cast<int>(DType::Float64); ++type) {
    types.push_back(static_cast<DType>(type));
  }
  return types;
}

/// Sixteen of them.
std::vector<Scalar> edge_values(DType type) {
  std::vector<Scalar> values;
  if (is_float(type)) {
    for (const double value : {0.0, -0.0, 1.0, -1.0, 0.5, -0.25, 2.5, -3.5, 0.1, 7.0, 1e-40, 3e38,
                               -8388607.5, kInfinity, -kInfinity, kNan}) {
      values.push_back(Scalar::from_float(type, value));
    }
    return values;
  }
  const int64_t bits = 8 * byte_size(type);
  const auto highest = static_cast<int64_t>((uint64_t{1} << (bits - 1)) - 1);
  for (const int64_t value :
       std::initializer_list<int64_t>{0, 1, -1, 2, -2, 3, -7, 100, bits - 1, bits, bits + 1,
                                      highest, highest - 1, -highest, ~highest, highest / 3}) {
    values.push_back(Scalar::from_int(type, value));
  }
  return values;
}

/// Adds the values around each integer type's limits, and those that rounding twice gets wrong.
std::vector<Scalar> cast_values(DType type) {
  std::vector<Scalar> values = edge_values(type);
  if (is_float(type)) {
    for (const int bits : {7, 8, 15, 16, 31, 32, 63, 64}) {
      for (const double limit : {std::ldexp(1, bits), -std::ldexp(1, bits)}) {
        for (const double value :
             {limit, limit - 1, limit * (1 - 0x1p-24), limit * (1 - 0x1p-53)}) {
          values.push_back(Scalar::from_float(type, value));
        }
      }
    }
    for (const double tie : {1 + 0x1p-11, 1 + 0x3p-11, 0x1p-25, 0x3p-25, 65520.0, 0x7ffp-25}) {
      for (const double value : {tie, -tie, tie * (1 + 0x1p-40), tie * (1 - 0x1p-40)}) {
        values.push_back(Scalar::from_float(type, value));
      }
    }
    values.push_back(Scalar::from_float(type, 1e300));
    values.push_back(Scalar::from_float(type, -1e-300));
  } else {
    for (const uint64_t value : {0x8000008000000001U, 0x4000004000000001U, 0x8000000000000401U,
                                 uint64_t{0x80000081}, uint64_t{2049}, uint64_t{65519}}) {
      values.push_back(Scalar::from_int(type, static_cast<int64_t>(value)));
    }
  }
  values.resize(round_up(std::ssize(values), 16), values.front());
  return values;
}

/// A kernel with an output for each of some expressions of its inputs' elements.
class ElementWise {
 public:
  ElementWise(int64_t size, int lanes) : size_(size), lane_("lane", lanes) {
    case_.kernel.task = Var("task", size / lanes);
    position_ = (Index(case_.kernel.task) * lanes) + lane_;
  }

  Expr input(const Array& values) {
    return load(add_parameter("x", Space::Input, values, {}), position_);
  }

  void output(std::string_view name, const Expr& value, Tolerance tolerance = {}) {
    const Array zeros = array_of(value->dtype, std::vector<Scalar>(size_));
    stores_.push_back(
        store(add_parameter(name, Space::Output, zeros, tolerance), position_, value));
  }

  Case finish() {
    case_.kernel.body = loop(lane_, LoopKind::Vector, block(stores_));
    return case_;
  }

 private:
  Buffer add_parameter(std::string_view name, Space space, const Array& values,
                       Tolerance tolerance) {
    case_.arguments.push_back(values);
    case_.tolerances.push_back(tolerance);
    return case_.kernel.parameters.emplace_back(
        make_buffer(std::string(name), values.dtype, size_, space));
  }

  int64_t size_;
  Var lane_;
  Index position_;
  Case case_;
  std::vector<Stmt> stores_;
};

Tolerance tolerance_of(Op op) {
  const bool is_approximate = (op >= Op::Exp && op <= Op::Cos) || op == Op::Pow;
  return {.ulps = is_approximate ? 2 : 0, .either_zero = op == Op::Min || op == Op::Max};
}

std::vector<Op> operations_on(DType type) {
  std::vector<Op> ops;
  for (int op = 0; op <= static_cast<int>(Op::LessEqual); ++op) {
    if (accepts(static_cast<Op>(op), type)) ops.push_back(static_cast<Op>(op));
  }
  return ops;
}

TEST(Arithmetic, EveryOperationOnEveryPairOfEdgeValues) {
  std::vector<Case> cases;
  for (const DType type : all_types()) {
    std::vector<Scalar> lefts;
    std::vector<Scalar> rights;
    for (const Scalar left : edge_values(type)) {
      for (const Scalar right : edge_values(type)) {
        lefts.push_back(left);
        rights.push_back(right);
      }
    }
    for (const int lanes : {1, 8}) {
      ElementWise kernel(std::ssize(lefts), lanes);
      const Expr x = kernel.input(array_of(type, lefts));
      const Expr y = kernel.input(array_of(type, rights));
      kernel.output("select", select(cast(DType::Bool, x), y, x));
      for (const Op op : operations_on(type)) {
        kernel.output(name_of(op), is_unary(op) ? apply(op, y) : apply(op, x, y), tolerance_of(op));
      }
      cases.push_back(kernel.finish());
    }
  }
  expect_as_interpreted(cases);
}

TEST(Arithmetic, LiteralOperandsKeepTheirMeaning) {
  std::vector<Case> cases;
  for (const DType type : {DType::Int32, DType::UInt8, DType::Float32}) {
    ElementWise kernel(16, 4);
    const Expr x = kernel.input(array_of(type, edge_values(type)));
    for (const Op op : {Op::Min, Op::Max, Op::Div, Op::Rem, Op::ShiftLeft, Op::ShiftRight}) {
      if (!accepts(op, type)) continue;
      for (const double value : {0.0, -1.0, 7.0, kInfinity, kNan}) {
        kernel.output(name_of(op), apply(op, x, literal(type, value)), tolerance_of(op));
        kernel.output(name_of(op), apply(op, literal(type, value), x), tolerance_of(op));
      }
    }
    cases.push_back(kernel.finish());
  }
  expect_as_interpreted(cases);
}

TEST(Arithmetic, EveryCast) {
  std::vector<Case> cases;
  for (const DType from : all_types()) {
    const Array values = array_of(from, cast_values(from));
    for (const int lanes : {1, 8}) {
      ElementWise kernel(values.size(), lanes);
      const Expr x = kernel.input(values);
      for (const DType to : all_types()) kernel.output(name_of(to), cast(to, x));
      kernel.output("literal", literal(from, 3));
      cases.push_back(kernel.finish());
    }
  }
  expect_as_interpreted(cases);
}

TEST(Arithmetic, HalvesOfEveryExponentWidenAndNarrow) {
  constexpr int64_t kCount = 2048;
  const Array halves = Array::allocate(DType::Float16, {kCount});
  for (int64_t position = 0; position < kCount; ++position) {
    const auto bits = static_cast<uint16_t>(position * 33);
    std::memcpy(halves.data.get() + (2 * position), &bits, 2);
  }
  ElementWise kernel(kCount, 16);
  const Expr wide = cast(DType::Float32, kernel.input(halves));
  kernel.output("wide", wide);
  kernel.output("scaled", cast(DType::Float16, wide * literal(DType::Float32, 1.5)));
  expect_as_interpreted({kernel.finish()});
}

TEST(Arithmetic, AnyByteButZeroReadsAsTrue) {
  const Array bytes = Array::allocate(DType::Bool, {256});
  for (int value = 0; value < 256; ++value) bytes.data.get()[value] = static_cast<std::byte>(value);
  std::vector<Case> cases;
  for (const int lanes : {1, 64}) {
    ElementWise kernel(256, lanes);
    const Expr x = kernel.input(bytes);
    kernel.output("not", apply(Op::Not, x));
    kernel.output("number", cast(DType::Int32, x));
    cases.push_back(kernel.finish());
  }
  expect_as_interpreted(cases);
}

TEST(Arithmetic, OnlyAReductionFusesItsMultiply) {
  const Array values =
      array_of(DType::Float32, {16, Scalar::from_float(DType::Float32, 1 + 0x1p-13)});
  ElementWise kernel(16, 16);
  const Expr x = kernel.input(values);
  kernel.output("rounded_twice", (x * x) - literal(DType::Float32, 1));
  expect_as_interpreted({kernel.finish()});
}

}  // namespace
}  // namespace plait::codegen
