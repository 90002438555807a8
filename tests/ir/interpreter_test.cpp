#include "plait/ir/interpreter.h"

#include "plait/ir/text.h"
#include "support.h"

namespace plait {
namespace {

/// y, where x is {1, 2, 3, 4} and ids is {3, 0, 7}.
Numbers evaluate(const std::string& definitions) {
  const Graph graph =
      parse_graph("input x: float32[4] input ids: int32[3] " + definitions + " output y");
  return numbers_of(
      interpret(graph, {array_of({1, 2, 3, 4}), array_of({3, 0, 7}, DType::Int32)})[0]);
}

TEST(InterpretGraph, ComputesInRowMajorOrder) {
  EXPECT_EQ(evaluate("a[i: 2, j: 2] = x[2*i + j] y[i: 2, j: 2] = sum(k: 2, a[i, k] * a[k, j])"),
            (Numbers{7, 10, 15, 22}));
  EXPECT_EQ(evaluate("y[i: 6] = if i >= 1 and i < 5 then x[i - 1] else -1.0"),
            (Numbers{-1, 1, 2, 3, 4, -1}));
  EXPECT_EQ(evaluate("y[i: 4] = select(x[i] < 3.0, int8(x[i]), int8(9))"), (Numbers{1, 2, 9, 9}));
  EXPECT_EQ(evaluate("y[i: 1000000000, j: 0] = x[9]"), Numbers{});
}

TEST(InterpretGraph, ReductionsNestAnywhere) {
  EXPECT_EQ(evaluate("y[i: 2] = x[i] + sum(k: 4, x[k] * max(r: 2, x[i + r]))"), (Numbers{21, 32}));
  EXPECT_EQ(evaluate("y[k: 4] = product(k: 4, x[k]) + x[k]"), (Numbers{25, 26, 27, 28}));
  EXPECT_EQ(evaluate("y[] = x[checked(min(k: 3, ids[k]), 4)]"), Numbers{1});
}

TEST(InterpretGraph, ASharedNodeIsComputedOnceEvenUnderReductions) {
  const Tensor x = placeholder("x", DType::Float64, {2});
  Expr value = read(x, {1});
  for (int level = 0; level < 50; ++level) {
    const Var k("k", 2);
    value = value + reduce(Op::Add, {k}, value * read(x, {k}));
  }
  const Graph graph{{x}, {{"y", compute("y", {}, value)}}};
  EXPECT_EQ(numbers_of(interpret(graph, {array_of({0, 1}, DType::Float64)})[0]), Numbers{0x1p50});
}

TEST(InterpretGraph, TheLastUpdateWinsAndTheBaseIsKept) {
  EXPECT_EQ(
      evaluate("u = x with (i: 4) [i / 2] = -x[i] y[i: 8] = if i < 4 then u[i] else x[i - 4]"),
      (Numbers{-2, -4, 3, 4, 1, 2, 3, 4}));
}

TEST(InterpretGraph, RefusesIndicesOutOfRange) {
  EXPECT_EQ(evaluate("y[i: 2] = x[checked(ids[i], 4)]"), (Numbers{4, 1}));
  EXPECT_REFUSED(evaluate("y[i: 3] = x[checked(ids[i], 4)]"), Error,
                 "'y': the index 7 is out of range");
  EXPECT_REFUSED(evaluate("y[i: 5] = x[i]"), Error, "the index 4 is out of range on axis 0 of 'x'");
}

TEST(InterpretGraph, RefusesInputsThatDoNotFit) {
  const Graph graph = parse_graph("input x: float32[2] output x");
  EXPECT_REFUSED(interpret(graph, {}), Error, "received 0 inputs, expected 1");
  EXPECT_REFUSED(interpret(graph, {array_of({1})}), Error,
                 "'x': received the shape (1,), expected (2,)");
  EXPECT_REFUSED(interpret(graph, {array_of({1, 2}, DType::Int8)}), Error,
                 "received int8, expected float32");
}

Numbers run_kernel(const std::string& body) {
  const Array y = array_of({0, 0, 0, 0});
  interpret(
      parse_kernel("kernel f(x: input float32[4], y: output float32[4]) task t: 4 worker w: 2 {" +
                   body + "}"),
      {array_of({1, 2, 3, 4}), y});
  return numbers_of(y);
}

TEST(InterpretKernel, RunsEveryStatement) {
  EXPECT_EQ(run_kernel(R"(
      local acc: float32[1]
      acc[0] = 0.0
      for k in 0..t + 1 { acc[0] += x[k] }
      let j = 3 - t
      if j >= 1 { y[j] = acc[0] })"),
            (Numbers{0, 6, 3, 1}));
  EXPECT_EQ(run_kernel("y[t] = float32(w)"), (Numbers{0, 1, 0, 1}));
  EXPECT_EQ(run_kernel("y[t] = y[t] + x[t]  y[t] = y[t] + x[t]"), (Numbers{2, 4, 6, 8}));
}

TEST(InterpretKernel, CatchesBadAccesses) {
  EXPECT_REFUSED(run_kernel("y[t] = x[t + 1]"), InternalError,
                 "element 4 of 'x', at [t + 1], is outside [0, 4)");
  EXPECT_REFUSED(run_kernel("local a: float32[1] a[0] += 1.0"), InternalError, "was never stored");
  EXPECT_REFUSED(run_kernel("local a: float32[1] if t < 1 { a[0] = 1.0 } y[t] = a[0]"),
                 InternalError, "was never stored");
  EXPECT_REFUSED(run_kernel("let j: 2 = t y[j] = 0.0"), InternalError, "'j' is 2");
}

Numbers run_program(const std::string& rest, const Array& x = array_of({1, 2})) {
  const Program program = parse_program(R"(
      kernel add(a: arena float32[2], b: arena float32[2], c: arena float32[2]) task t: 2 { c[t] = a[t] + b[t] }
      arena 128
      buffer x: input float32[2]
      buffer y: output float32[2]
      buffer w: constant float32[3] = {10, 20, 30}
      buffer p: arena float32[2] at 0
      input x: float32[2] = x )" + rest);
  return numbers_of(interpret(program, {x})[0]);
}

TEST(InterpretProgram, FollowsThePlannedArena) {
  const std::string calls =
      "call add(x, w + 1, p) call add(x, x, q) call add(p, q, y) output y: float32[2] = y";
  EXPECT_EQ(run_program("buffer q: arena float32[2] at 64 " + calls), (Numbers{23, 36}));
  EXPECT_REFUSED(run_program("buffer q: arena float32[2] at 0 " + calls), InternalError,
                 "was overwritten by 'q'");
  EXPECT_REFUSED(run_program("call add(p, x, y) output y: float32[2] = y"), InternalError,
                 "was never stored");
  EXPECT_REFUSED(run_program("output y: float32[2] = y"), InternalError,
                 "output 'y' was never stored");
}

TEST(InterpretProgram, OutputsMayLiveInAnInput) {
  const Array x = array_of({1, 2});
  EXPECT_EQ(run_program("output y: float32[1] = x + 1", x), Numbers{2});
  EXPECT_EQ(run_program("call add(x, w, x) output y: float32[2] = x", x), (Numbers{11, 22}));
  EXPECT_EQ(numbers_of(x), (Numbers{1, 2}));
}

}  // namespace
}  // namespace plait
