#include "plait/ir/verify.h"

#include "plait/ir/text.h"
#include "random_index.h"
#include "support.h"

namespace plait {
namespace {

/// Why a graph with this definition of y is refused, or nothing.
std::string refusal(const std::string& definition) {
  const Graph graph = parse_graph(R"(
      input x: float32[4]
      input none: float32[0]
      input huge: float32[1000000]
      input ids: int64[4] )" + definition +
                                  " output y");
  try {
    verify(graph);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(VerifyGraph, AcceptsGuardedAndUnreachableReads) {
  for (const char* definition : {
           "y[i: 6] = if i >= 1 and i < 5 then x[i - 1] else 0.0",
           "y[i: 8] = if i < 4 then x[i] else x[i - 4]",
           "y[i: 6] = if i >= 1 and i < 5 then 0.0 else x[i % 5 + i / 5]",
           "y[i: 9] = if i % 2 == 1 then x[(i - 1) / 2] else 0.0",
           "y[i: 1000000, j: 1000000] = if j <= i then huge[i - j] else huge[j - i]",
           "y[i: 1000000] = sum(r: 999999, if i + r >= 5 then huge[(i + r - 5) / 2] else 0.0)",
           "y[i: 8] = if i % 2 == 0 and i % 4 == 1 then none[0] else 0.0",
           "y[i: 0] = x[9]",
           "y[i: 4] = sum(k: 0, none[k])",
           "y[i: 4] = x[checked(ids[i], 4)]",
           "y[i: 4] = if checked(ids[i], 9) < 4 then x[checked(ids[i], 9)] else 0.0",
           "y[i: 1000, j: 1000] = huge[checked(i * j, 1000000)]",
           "y[i: 4] = if i < 2 then x[checked(i * i, 4)] else 0.0",
           "y = x with (i: 2) [2*i + 1] = 0.0",
       }) {
    EXPECT_EQ(refusal(definition), "") << definition;
  }
}

TEST(VerifyGraph, RefusesWithACounterexample) {
  EXPECT_EQ(refusal("y[i: 4] = x[i + 1]"),
            "'y': the index i + 1 on axis 0 of 'x' is 4 when i = 3, expected one in [0, 4)");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"y[i: 6] = if i < 5 then x[i - 1] else 0.0", "is -1 when i = 0"},
      {"y[i: 6] = if i >= 1 and i < 5 then 0.0 else x[i]", "is 5 when i = 5"},
      {"y[i: 5] = (if i < 4 then x[i] else 0.0) + x[i]", "is 4 when i = 4"},
      {"y[i: 5] = select(x[0] < 0.0, x[i], 0.0)", "is 4 when i = 4"},
      {"y[k: 5] = if k < 4 then x[k] + sum(k: 5, x[k]) else 0.0", "is 4 when k = 4"},
      {"y[i: 1000000, j: 1000000] = if j <= i + 1 then huge[i - j] else 0.0", "is -1 when"},
      {"y[i: 4] = x[checked(ids[i + 1], 4)]", "of 'ids' is 4"},
      {"y[i: 4] = x[checked(ids[i], 5)]", "can be 4"},
      {"y[i: 3, j: 3] = x[checked(i * j, 4)]", "i * j on axis 0 of 'x' is 4 when i = 2, j = 2"},
      {"y[i: 4] = x[checked(int64(float32(i) * 1.5), 4)]", "is 4 when i = 3"},
      {"y[] = none[0]", "is 0, expected one in [0, 0)"},
      {"y = x with (i: 3) [2*i] = 0.0", "is 4 when i = 2"},
  };
  for (const auto& [definition, part] : cases)
    EXPECT_THAT(refusal(definition), testing::HasSubstr(part));
}

TEST(VerifyGraph, MatchesHiddenStateToTheLastInputsAndOutputs) {
  const auto check = [](const std::string& rest) {
    verify(parse_graph("input x: int8[1] input h: int8[2] output x " + rest));
  };
  check("output h state int8[2] = {1, 2}");
  EXPECT_REFUSED(check("state int8[1] = {1} state int8[2] = {1, 2}"), Error,
                 "received 2 hidden variables, expected an input and an output for each");
  EXPECT_REFUSED(check("output h state int16[2] = {1, 2}"), Error,
                 "variable 'h': its initial value is int16 of shape (2,), expected int8");
  EXPECT_REFUSED(check("state int8[2] = {1, 2}"), Error,
                 "its next value is int8 of shape (1,), expected int8 of shape (2,)");
}

TEST(VerifyGraph, SaysWhenItCannotDecide) {
  EXPECT_THAT(refusal("y[i: 1000000000] = if i % 2 == 0 and i % 4 == 1 then none[0] else 0.0"),
              testing::HasSubstr("could not prove"));
}

TEST(VerifyGraph, HandlesExponentiallyManyPaths) {
  const Tensor x = placeholder("x", DType::Float32, {100});
  const Var i("i", 101);
  const Var j("j", 100);
  Expr value = read(x, {i - 1});
  for (int level = 1; level < 100; ++level)
    value = if_then_else({j - level}, -value, apply(Op::Exp, value));
  verify(Graph{
      {x},
      {{"y", compute("y", {i, j}, if_then_else({i - 1}, value, literal(DType::Float32, 0)))}}});
  EXPECT_REFUSED(verify(Graph{{x}, {{"y", compute("y", {i, j}, value)}}}), Error,
                 "is -1 when i = 0");
}

TEST(VerifyGraphProperty, AgreesWithBruteForce) {
  int accepted = 0;
  for (int seed = 0; seed < 1000; ++seed) {
    IndexSpace space(seed);
    const Sample index = space.tree(3);
    const Sample first = IndexSpace::combine('+', index, space.tree(1));
    const Sample second = space.tree(2);
    const bool is_then = seed % 2 == 0;
    bool is_valid = true;
    for (int64_t point = 0; point < space.size(); ++point) {
      const bool holds = first.values[point] >= 0 && second.values[point] < 3;
      is_valid &= holds != is_then || (index.values[point] >= 0 && index.values[point] < 4);
    }
    const std::string access = "x[" + index.recipe + "]";
    const std::string definition =
        fmt::format("y[{}] = if {} >= 0 and {} < 3 then {} else {}", space.axes(), first.recipe,
                    second.recipe, is_then ? access : "0.0", is_then ? "0.0" : access);
    const std::string reason = refusal(definition);
    ASSERT_EQ(reason.empty(), is_valid) << definition << '\n' << reason;
    ASSERT_THAT(reason, testing::Not(testing::HasSubstr("could not prove")));
    accepted += is_valid ? 1 : 0;
  }
  EXPECT_GT(accepted, 200);
  EXPECT_LT(accepted, 800);
}

TEST(VerifyGraph, ChecksInputsAndOutputs) {
  const Tensor x = placeholder("x", DType::Float32, {});
  const Tensor y = compute("y", {}, read(x, {}));
  EXPECT_REFUSED(verify(Graph{{}, {{"y", y}}}), Error, "'x' is used, but is not among the inputs");
  EXPECT_REFUSED(verify(Graph{{x, y}, {}}), Error, "expected a placeholder");
  EXPECT_REFUSED(verify(Graph{{x, x}, {}}), Error, "two inputs named 'x'");
  EXPECT_REFUSED(verify(Graph{{x}, {{"y", y}, {"y", x}}}), Error, "two outputs named 'y'");
}

Kernel kernel_with(const std::string& body) {
  return parse_kernel("kernel f(c: constant float32[4], y: output float32[4]) task t: 4 {" + body +
                      "}");
}

TEST(VerifyKernel, NamesTheBadStatement) {
  verify(kernel_with("for i in 0..8 vector { if i < 4 { y[i] += c[t] } }"));
  const std::vector<std::pair<std::string, std::string>> cases{
      {"c[t] = 0.0", "kernel 'f': it stores to the constant 'c', in `c[t] = 0.0`"},
      {"y[t] = 0", "stores int64 to a buffer of float32"},
      {"y[t + 4] = 0.0", "the offset into 'y' is outside [0, 4)"},
      {"y[t] = c[-1]", "the offset into 'c'"},
      {"local b: bool[1] b[0] += true", "combines bool with add"},
      {"y[0] = sum(k: 4, c[k])", "holds a reduction"},
      {"for i: 2 in 0..4 { y[i] = 0.0 }", "the bounds are outside [0, 2]"},
      {"for i in 1..4 vector { y[i] = 0.0 }", "does not cover"},
      {"for i in 0..2 vector { for j in 0..2 { y[i + j] = 0.0 } }", "more than stores and guards"},
  };
  for (const auto& entry : cases)
    EXPECT_REFUSED(verify(kernel_with(entry.first)), InternalError, entry.second);
}

TEST(VerifyKernel, ChecksScopes) {
  Kernel kernel = kernel_with("for i in 0..4 { y[i] = c[t] }");
  const Stmt whole = kernel.body;
  kernel.body = whole->body();
  EXPECT_REFUSED(verify(kernel), InternalError, "the variable 'i' is not in scope");
  kernel.body = loop(whole->var, LoopKind::Serial, whole);
  EXPECT_REFUSED(verify(kernel), InternalError, "the variable 'i' is already in scope");
  kernel.body = whole;
  kernel.parameters.pop_back();
  EXPECT_REFUSED(verify(kernel), InternalError, "the buffer 'y' is not in scope");
}

TEST(VerifyProgram, ChecksArgumentsAndTheArena) {
  const auto check = [](const std::string& rest) {
    verify(parse_program("kernel f(y: arena int8[4]) { y[0] = int8(1) } arena 68 " + rest));
  };
  check("buffer t: arena int8[4] at 64 call f(t)");
  EXPECT_REFUSED(check("call f()"), InternalError, "received 0 arguments, expected 1");
  EXPECT_REFUSED(check("buffer t: arena int8[4] at 0 call f(t + 1)"), InternalError,
                 "so not 4 from 1 on");
  EXPECT_REFUSED(check("buffer t: arena uint8[4] at 0 call f(t)"), InternalError,
                 "holds uint8, not int8");
  EXPECT_REFUSED(check("buffer t: arena int8[4] call f(t)"), InternalError, "has no place");
  EXPECT_REFUSED(check("buffer t: arena int8[5] at 64 call f(t)"), InternalError,
                 "outside the arena");
  EXPECT_REFUSED(check("buffer t: arena int32[1] at 2 output y: int32[1] = t"), InternalError,
                 "misaligned");
  EXPECT_REFUSED(check("buffer t: output int8[4] call f(t)"), InternalError,
                 "belongs to no output");
  EXPECT_REFUSED(check("buffer t: constant int8[4] = {1, 2, 3, 4} call f(t)"), InternalError,
                 "stores to the constant");
}

}  // namespace
}  // namespace plait
