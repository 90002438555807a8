// Each case starts from a graph that is right, and breaks one rule of TOSA 1.0.
#include <gmock/gmock.h>

#include <cmath>

#include "plait/ir/error.h"
#include "vulkan/lower.h"

namespace plait::codegen::tosa {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

class Tosa : public testing::Test {
 protected:
  Id floats(Shape shape) { return b.input({Float32, std::move(shape)}); }
  Id bytes(Shape shape) { return b.input({Int8, std::move(shape)}); }
  Id words(Shape shape) { return b.input({Int32, std::move(shape)}); }
  Id zero(DType dtype) { return b.literal(dtype, {0}); }

  /// Of the graph that ends with `result`.
  std::string verdict(Id result) {
    b.graph.outputs = {result};
    const auto violation = verify(b.graph);
    if (!violation) return "fine";
    return (violation->is_limit ? "limit: " : "") + violation->message;
  }

  /// Of the graph with one operand of its last instruction replaced.
  std::string with(size_t position, Operand operand) {
    Instruction& last = b.graph.instructions.back();
    std::swap(last.operands[position], operand);
    std::string text = verdict(last.result);
    std::swap(last.operands[position], operand);
    return text;
  }

  std::string with_result(Type type) {
    const Id result = b.graph.instructions.back().result;
    std::swap(b.graph.tensors[result].type, type);
    std::string text = verdict(result);
    std::swap(b.graph.tensors[result].type, type);
    return text;
  }

  Builder b;
};

TEST_F(Tosa, Conv) {
  const Id y = b.emit(Opcode::Conv2d, {Float32, {1, 4, 3, 5}},
                      {b.list({1, 0, 0, 0}), b.list({2, 2}), b.list({1, 1}),
                       integer(kAccumulateFloat32), flag(false), floats({1, 8, 7, 3}),
                       floats({5, 3, 3, 3}), floats({5}), zero(Float32), zero(Float32)});
  ASSERT_EQ(verdict(y), "fine");
  EXPECT_THAT(with_result({Float32, {1, 4, 4, 5}}),
              HasSubstr("CONV2D: received a result of float32 (1, 4, 4, 5), expected float32 "
                        "(1, 4, 3, 5)"));
  EXPECT_THAT(with(0, b.list({1, 1, 0, 0})), HasSubstr("travels 7 along axis 1"));
  EXPECT_THAT(with(0, b.list({2, -1, 0, 0})), HasSubstr("for pad, expected 4 values of 0 or more"));
  EXPECT_THAT(with(1, b.list({2})), HasSubstr("for stride, expected 2 values"));
  EXPECT_THAT(with(1, b.list({9000, 1})), "limit: the stride is 9000, and TOSA takes 8192");
  EXPECT_THAT(with(3, integer(kAccumulateInt32)), HasSubstr("1 for acc_type, expected 3"));
  EXPECT_THAT(with(4, integer(0)), HasSubstr("int32 for local_bound, expected bool"));
  EXPECT_THAT(with(5, floats({8, 7, 3})), HasSubstr("3 axes for input, expected 4"));
  EXPECT_THAT(with(6, bytes({5, 3, 3, 3})), HasSubstr("int8 for weight, expected float32"));
  EXPECT_THAT(with(6, floats({5, 3, 3, 2})), HasSubstr("weights for 2 channels, expected 3"));
  EXPECT_THAT(with(7, floats({4})), HasSubstr("4 biases, expected 1 or 5"));
  EXPECT_EQ(with(7, floats({1})), "fine");
  EXPECT_THAT(with(8, b.literal(Float32, {1})), HasSubstr("1 for input_zp, expected 0"));
  EXPECT_THAT(with(9, b.constant(array_of(Float32, {1}, {0}))), HasSubstr("expected a literal"));
}

TEST_F(Tosa, DepthwiseConvOfBytes) {
  const Id y = b.emit(
      Opcode::DepthwiseConv2d, {Int32, {1, 4, 6, 6}},
      {b.list({0, 0, 0, 0}), b.list({1, 1}), b.list({2, 1}), integer(kAccumulateInt32), flag(false),
       bytes({1, 8, 7, 3}), bytes({3, 2, 3, 2}), words({6}), b.literal(Int8, {-128}), zero(Int8)});
  ASSERT_EQ(verdict(y), "fine");
  EXPECT_THAT(with_result({Int8, {1, 4, 6, 6}}), HasSubstr("expected int32 (1, 4, 6, 6)"));
  EXPECT_THAT(with(6, bytes({3, 2, 6, 1})), HasSubstr("weights for 6 channels, expected 3"));
  EXPECT_THAT(with(7, bytes({6})), HasSubstr("int8 for bias, expected int32"));
}

TEST_F(Tosa, Pool) {
  const Id y =
      b.emit(Opcode::AvgPool2d, {Float32, {1, 5, 5, 3}},
             {b.list({2, 2}), b.list({2, 2}), b.list({0, 0, 0, 0}), integer(kAccumulateFloat32),
              floats({1, 10, 10, 3}), zero(Float32), zero(Float32)});
  ASSERT_EQ(verdict(y), "fine");
  EXPECT_THAT(with(2, b.list({0, 0, 2, 0})), HasSubstr("2 for pad, expected 0 to 1"));
  EXPECT_THAT(with(3, integer(2)), HasSubstr("2 for acc_type, expected 3 for float32"));
  EXPECT_THAT(with(4, floats({1, 11, 10, 3})), HasSubstr("expected a multiple of the stride, 2"));
}

TEST_F(Tosa, Broadcasting) {
  const Id left = floats({2, 1, 4});
  ASSERT_EQ(verdict(b.binary(Opcode::Mul, left, floats({1, 3, 4}))), "fine");
  EXPECT_THAT(with(1, floats({3, 4})), HasSubstr("expected equal ranks"));
  EXPECT_THAT(with(1, floats({1, 3, 2})), HasSubstr("extents that are equal or 1"));
  EXPECT_THAT(with(0, bytes({2, 1, 4})), HasSubstr("int8 for input1, expected int32 or float32"));
  EXPECT_THAT(with(1, words({1, 3, 4})), HasSubstr("int32 for input2, expected float32"));
  EXPECT_THAT(with(2, b.literal(Int8, {1})), HasSubstr("1 for shift, expected 0 to 0"));
  EXPECT_THAT(with(2, integer(0)), HasSubstr("a scalar for shift, expected a tensor"));
}

TEST_F(Tosa, Rescale) {
  const Scaling scaling{{1 << 30, 1 << 30}, {-3, 0}};
  ASSERT_EQ(verdict(b.rescale(words({4, 2}), 0, scaling, Int8, -5)), "fine");
  EXPECT_THAT(with(2, flag(false)), HasSubstr("2 multipliers and 2 shifts, expected 1"));
  EXPECT_THAT(with(4, flag(true)), HasSubstr("int32 with an unsigned side"));
  EXPECT_THAT(with(6, b.list({1, -1})), HasSubstr("-1 for multiplier"));
  EXPECT_THAT(with(6, words({2})), HasSubstr("a variable for multiplier"));
  EXPECT_THAT(with(7, b.literal(Int8, {31, 63})), HasSubstr("63 for shift, expected 2 to 62"));
  EXPECT_THAT(with(7, b.literal(Int8, {31, 1})), HasSubstr("limit: a scale's exponent is 30"));
  EXPECT_THAT(with(8, b.list({3})), HasSubstr("3 for input_zp, expected 0 for int32"));
  EXPECT_THAT(with_result({Float32, {4, 2}}), HasSubstr("expected int8 or int32"));
}

TEST_F(Tosa, Clamp) {
  ASSERT_EQ(verdict(b.clamp(floats({3}), 0, INFINITY)), "fine");
  EXPECT_THAT(with(1, Scalar::from_float(Float32, -1)), HasSubstr("expected them in order"));
  EXPECT_THAT(with(1, Scalar::from_float(Float32, NAN)), HasSubstr("expected them in order"));
  EXPECT_THAT(with(2, integer(0)), HasSubstr("0 for nan_mode"));
  EXPECT_THAT(with(3, bytes({3})), HasSubstr("int8 for input, expected float32"));
}

TEST_F(Tosa, Movement) {
  const Id x = floats({2, 3, 4});
  ASSERT_EQ(verdict(b.reshape(x, {6, 4})), "fine");
  EXPECT_THAT(with(1, b.list({5, 4})), HasSubstr("expected one of 24 elements"));
  ASSERT_EQ(verdict(b.slice(x, {0, 1, 0}, {2, 2, 4})), "fine");
  EXPECT_THAT(with(1, b.list({0, 2, 0})), HasSubstr("4 for start + size, expected 1 to 3"));
  ASSERT_EQ(verdict(b.concat({x, floats({2, 1, 4})}, 1)), "fine");
  EXPECT_THAT(with(0, integer(3)), HasSubstr("3 for axis, expected 0 to 2"));
  EXPECT_THAT(with(2, floats({2, 1, 5})), HasSubstr("(2, 1, 5), expected (2, 1, 4)"));
  ASSERT_EQ(verdict(b.emit(Opcode::Transpose, {Float32, {4, 2, 3}}, {b.list({2, 0, 1}), x})),
            "fine");
  EXPECT_THAT(with(0, b.list({1, 2, 0})), HasSubstr("expected float32 (3, 4, 2)"));
  EXPECT_THAT(with(0, b.list({2, 0, 0})), HasSubstr("expected each of 3 axes once"));
  EXPECT_EQ(verdict(b.concat(std::vector<Id>(200, x), 0)), "fine");
}

TEST_F(Tosa, MatMulTableAndResize) {
  ASSERT_EQ(verdict(b.emit(Opcode::MatMul, {Float32, {2, 3, 5}},
                           {floats({2, 3, 4}), floats({2, 4, 5}), zero(Float32), zero(Float32)})),
            "fine");
  EXPECT_THAT(with(1, floats({1, 4, 5})), HasSubstr("expected (N, H, C) and (N, C, W)"));
  const Id table = b.literal(Int8, std::vector<double>(256));
  ASSERT_EQ(verdict(b.emit(Opcode::Table, {Int8, {7}}, {bytes({7}), table})), "fine");
  EXPECT_THAT(with(1, zero(Int8)), HasSubstr("a table of 1 entries, expected 256"));
  ASSERT_EQ(verdict(b.emit(Opcode::Resize, {Float32, {1, 6, 12, 1}},
                           {integer(kNearest), floats({1, 3, 4, 1}), b.list({4, 2, 6, 2}),
                            b.list({-1, -2}), b.list({1, 2})})),
            "fine");
  EXPECT_THAT(with(4, b.list({0, 2})), HasSubstr("span 9, expected a multiple of 2"));
  EXPECT_THAT(with(3, b.list({-5, -2})), HasSubstr("-5 for offset, expected -4 to 63"));
}

TEST_F(Tosa, Structure) {
  const Id x = floats({2});
  const Id y = b.unary(Opcode::Exp, x);
  EXPECT_THAT(with(0, y), HasSubstr("%1 is read before it is defined"));
  EXPECT_THAT(verdict(x), HasSubstr("the output %0 is not a result of its own"));
  b.graph.outputs = {y, y};
  EXPECT_THAT(verify(b.graph).value().message, HasSubstr("%1 is not a result of its own"));
  b.graph.instructions[0].operands = {x, x};
  EXPECT_THAT(verdict(y), HasSubstr("too many operands"));
  b.graph.instructions[0].operands = {};
  EXPECT_THAT(verdict(y), HasSubstr("received no input"));
  b.graph.instructions = {{Opcode::Exp, {x}, y}, {Opcode::Tanh, {x}, y}};
  EXPECT_THAT(verdict(y), HasSubstr("%1 is defined twice"));
  floats(Shape(7, 1));
  EXPECT_EQ(verdict(y), "limit: the number of axes is 7, and TOSA takes 6");
}

Subgraph pool(Shape input, Shape output, const Operation& window) {
  Subgraph subgraph{
      {{Float32, std::move(input)}, {Float32, std::move(output)}}, {window}, {0}, {1}};
  subgraph.operations[0].inputs = {0};
  subgraph.operations[0].output = 1;
  return subgraph;
}

Operation window(Shape before, Shape after, Shape dilation = {1, 1}) {
  return {.kind = OperationKind::MaxPool,
          .kernel = {2, 2},
          .stride = {2, 2},
          .dilation = std::move(dilation),
          .before = std::move(before),
          .after = std::move(after)};
}

std::vector<Opcode> opcodes_of(const Graph& graph) {
  std::vector<Opcode> opcodes;
  for (const Instruction& instruction : graph.instructions) opcodes.push_back(instruction.opcode);
  return opcodes;
}

TEST(TosaLowering, SlicesOnlyWhenTheWindowLeavesInputUnread) {
  EXPECT_THAT(opcodes_of(lower(pool({1, 5, 4, 1}, {1, 2, 2, 1}, window({0, 0}, {0, 0})))),
              ElementsAre(Opcode::Slice, Opcode::MaxPool2d));
  EXPECT_THAT(opcodes_of(lower(pool({1, 4, 4, 1}, {1, 2, 2, 1}, window({0, 0}, {1, 1})))),
              ElementsAre(Opcode::MaxPool2d));
}

TEST(TosaLowering, RefusesWhatTosaCannotSay) {
  const auto reason = [](const Subgraph& subgraph) {
    return refusal(subgraph, subgraph.operations[0]);
  };
  EXPECT_THAT(reason(pool({1, 5, 5, 1}, {1, 2, 2, 1}, window({0, 0}, {0, 0}, {2, 2}))),
              Optional(HasSubstr("dilated")));
  EXPECT_THAT(reason(pool({1, 4, 4, 1}, {1, 3, 2, 1}, window({2, 0}, {0, 0}))),
              Optional(HasSubstr("only padding")));
  EXPECT_THAT(reason(pool(Shape(7, 1), Shape(7, 1), {.kind = OperationKind::Exp})),
              Optional(HasSubstr("the number of axes is 7")));
}

TEST(TosaLowering, EveryGraphIsVerified) {
  EXPECT_THAT([] { lower(pool({1, 4, 4, 1}, {1, 2, 2, 3}, window({0, 0}, {0, 0}))); },
              testing::ThrowsMessage<InternalError>(HasSubstr("expected float32 (1, 2, 2, 1)")));
}

}  // namespace
}  // namespace plait::codegen::tosa
