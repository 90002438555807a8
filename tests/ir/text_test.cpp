#include "plait/ir/text.h"

#include <cstring>

#include "plait/ir/interpreter.h"
#include "random_index.h"
#include "support.h"

namespace plait {
namespace {

/// Checks that the graph survives the round trip, and gives what came back.
Graph reparsed(const Graph& graph) {
  const std::string text = to_string(graph);
  Graph parsed = parse_graph(text);
  EXPECT_EQ(to_string(parsed), text);
  return parsed;
}

std::string reprinted(const std::string& body) {
  const std::string text =
      "input x: float32[99] input n: int32[] y[i: 8, j: 8] = " + body + " output y";
  return to_string(reparsed(parse_graph(text)).outputs[0].tensor->body);
}

TEST(Text, ExternRoundTrips) {
  const std::string text = R"(input x: float32[2, 4]
extern y: float32[8] = (x) kernel twice(a: input float32[8], b: output float32[8]) {
  for i in 0..2 ordered {
    invoke scale(reads a[4*i]: 4, writes b[4*i]: 4, value 2.0, value int32(i))
  }
}  @mul
output y
)";
  const Graph graph = parse_graph(text);
  EXPECT_EQ(to_string(graph), text);
  EXPECT_REFUSED(interpret(graph, {Array::allocate(DType::Float32, {2, 4})}), Error,
                 "cannot call the C function 'scale'");
}

TEST(Text, ScansAndCombiningUpdatesRoundTripAndRun) {
  const std::string text = R"(input x: float32[4]
constant on: bool[] = {true}
constant zero: float32[] = {0.0}
scan sums: float32[5] = 4 conditional steps (carried on, stacked zero, sliced x) {
  input on: bool[]
  input total: float32[]
  input term: float32[]
  next[] = total[] + term[]
  small[] = next[] < 5.0
  output small
  output next
}
folded = x with (i: 5) [i % 2] += sums[i]
output sums
output folded
)";
  const Graph graph = parse_graph(text);
  EXPECT_EQ(to_string(graph), text);
  const std::vector<Array> results = interpret(graph, {array_of({1, 2, 3, 4})});
  EXPECT_EQ(numbers_of(results[0]), (Numbers{0, 1, 3, 6, 6}));
  EXPECT_EQ(numbers_of(results[1]), (Numbers{10, 9, 3, 4}));
  EXPECT_REFUSED(parse_graph("input x: int8[3] scan y: int8[4] = 4 steps (sliced x) {"
                             "input row: int8[] output row }"),
                 Error, "an operand of int8 and shape (3,), expected int8 and (4,)");
}

TEST(Text, GraphRoundTrips) {
  const std::string text = R"(input input: float32[2, 3]
input ids: int64[2]
constant w: float32[3] = {1.0, -0.5, 1e-07}
output[i: 2, j: 3] = max(input[i, j] * w[j], 0.0)  @mul + relu
flat[f.outer: 6] = output[f.outer / 3, f.outer % 3]  @reshape(order: [], shape: [-1, 6])
sum[] = sum(k: 3, r: 2, flat[2*k + r])
picked[i: 2] = flat[checked(ids[i], 6)] + sum[]
patched = output with (i: 2) [i, 0] = picked[i]
output result = patched
output sum
)";
  EXPECT_EQ(to_string(parse_graph(text)), text);
}

TEST(Text, ProgramRoundTrips) {
  const std::string text =
      R"(kernel dot(a: input float32[8], b: constant float32[2], y: arena float32[4]) task t: 4 worker w: 2 {
  {
    local acc: float32[1]
    acc[0] = 0.0
    for k in 0..2 vector {
      acc[0] += a[2*t + k] * b[k]
    }
    let j: 4 = -t + 3
    y[j] = acc[0]
  }
  for k: 4 in 1..min(t + 1, 3) ordered {
    if k < t {
      y[k] max= float32(w)
    }
  }
}

arena 128
buffer a: input float32[8]
buffer t: arena float32[6] at 64
buffer b: constant float32[2] = {1.0, 2.0}
input a: float32[4, 2] = a
call dot(a, b, t + 2) -> y  @matmul + flip
call dot(a, b, t)
output y: float32[4] = t + 2
)";
  EXPECT_EQ(to_string(parse_program(text)), text);
  const std::string kernel = text.substr(0, text.find("\narena"));
  EXPECT_EQ(to_string(parse_kernel(kernel)), kernel);
}

TEST(Text, ExpressionsPrintAsWritten) {
  for (const char* body : {
           "x[0] - (x[1] - x[2]) - x[3] * (x[4] / x[5])",
           "-(-x[0]) - -1.0 * -(x[1] + x[2])",
           "~n[] & n[] << int32(2) | (n[] ^ int32(-1)) % n[]",
           "(x[0] < x[1]) == (x[1] <= x[2])",
           "select(x[0] < 0.0, pow(x[0], 2.0), float32(i))",
           "float64(x[0]) * float64(0.1)",
           "index(-2*(i / 2) + min(j, 3) - 1) * j",
           "x[(i + j) / 2 % 3]",
           "(if i < 3 then x[0] else x[1]) + x[2]",
           "if i + j >= 1 then (if i <= j + 2 then 1 else 2) else if i < j then 3 else 4",
           "min(k: 2, min(x[k], product(r: 3, x[k + r])))",
       }) {
    EXPECT_EQ(reprinted(body), body);
  }
}

TEST(Text, ReadsEveryComparison) {
  EXPECT_EQ(reprinted("if 3 > i and j == 2 then 1 else 0"),
            "if i < 3 and j >= 2 and j < 3 then 1 else 0");
  EXPECT_EQ(reprinted("if 2 <= i and 5 >= i then 1 else 0"), "if i >= 2 and i < 6 then 1 else 0");
  EXPECT_EQ(reprinted("x[0] > ((x[1]))  # a comment\n"), "x[1] < x[0]");
}

TEST(Text, DoesNotDependOnTheOrderOfCreation) {
  const auto spell = [](const Var& a, const Var& b) {
    return to_string(
        if_then_else({b - 1, a - 1}, index_value(b + a + max(b, a) * 2), index_value(0)));
  };
  const Var a("a", 4);
  const Var b("b", 4);
  EXPECT_EQ(spell(a, b), "if a >= 1 and b >= 1 then index(2*max(a, b) + a + b) else 0");
  EXPECT_EQ(spell(Var("a", 4), b), spell(a, b));
}

TEST(Text, NamesAreMadeDistinctAndQuoted) {
  const Tensor first = placeholder("a \"b\"\\\n", DType::Float32, {4});
  const Tensor second = constant(first->name, array_of({1, 2}));
  const Var outer("if", 2);
  const Var inner("if", 2);
  const Tensor y =
      compute("", {outer},
              reduce(Op::Add, {inner}, read(first, {outer * 2 + inner}) * read(second, {inner})));
  const Graph parsed = reparsed({{first}, {{"größe", y}}});
  EXPECT_EQ(parsed.inputs[0]->name, first->name);
  EXPECT_EQ(parsed.outputs[0].name, "größe");
  EXPECT_EQ(numbers_of(interpret(parsed, {array_of({1, 10, 100, 1000})})[0]), (Numbers{21, 2100}));
}

TEST(Text, ConstantsComeBackBitForBit) {
  std::mt19937_64 random(1);
  for (int type = 0; type <= static_cast<int>(DType::Float64); ++type) {
    const auto dtype = static_cast<DType>(type);
    const Array data = Array::allocate(dtype, {2000});
    for (int64_t i = 0; i < data.size(); ++i) {
      const uint64_t bits = random();
      data.set(i, Scalar::load(dtype, reinterpret_cast<const std::byte*>(&bits)));
    }
    int64_t position = 0;
    for (const double special :
         {-0.0, HUGE_VAL, -HUGE_VAL, std::nan(""), -std::nan(""), 0x1p-149, 0x1p-1074}) {
      data.set(position++, Scalar::from_float(dtype, special));
    }
    const Array parsed = reparsed({{}, {{"c", constant("c", data)}}}).outputs[0].tensor->data;
    EXPECT_EQ(std::memcmp(parsed.data.get(), data.data.get(), data.bytes()), 0) << name_of(dtype);
    for (int64_t i = 0; i < 20; ++i) {
      const Expr value = literal(data.get(i));
      EXPECT_EQ(reparsed({{}, {{"c", compute("c", {}, value)}}}).outputs[0].tensor->body, value);
    }
  }
}

TEST(Text, AbridgesOnlyLongConstants) {
  const Graph graph{
      {}, {{"a", constant("a", array_of({1}))}, {"b", constant("b", array_of(Numbers(9)))}}};
  EXPECT_THAT(
      to_string(graph, Constants::Abridged),
      testing::StartsWith("constant a: float32[1] = {1.0}\nconstant b: float32[9] = {...}\n"));
}

TEST(Text, SharedExpressionsAreLabelled) {
  const Tensor x = placeholder("x", DType::Float64, {8});
  const Var i("i", 8);
  Index index = i;
  for (int level = 0; level < 20; ++level)
    index = floor_mod(floor_div(index, 2) + floor_mod(index, 3) * 3 + i, 8);
  Expr doubled = read(x, {index});
  for (int level = 0; level < 100; ++level) doubled = doubled + doubled;
  const Graph graph{{x}, {{"y", compute("y", {i}, doubled)}}};
  EXPECT_LT(to_string(graph).size(), 10'000);
  const Array input = array_of({1, 2, 3, 4, 5, 6, 7, 8}, DType::Float64);
  EXPECT_EQ(numbers_of(interpret(reparsed(graph), {input})[0]),
            numbers_of(interpret(graph, {input})[0]));
}

TEST(Text, TheDeepestExpressionRoundTrips) {
  const Tensor x = placeholder("x", DType::Float32, {});
  Expr deep = read(x, {});
  while (deep->depth < kMaxExprDepth) deep = read(x, {}) - deep;
  EXPECT_EQ(reparsed({{x}, {{"y", compute("y", {}, deep)}}}).outputs[0].tensor->body->depth,
            kMaxExprDepth);
}

TEST(TextProperty, IndicesAndConditionsRoundTripWithTheirValues) {
  for (int seed = 0; seed < 600; ++seed) {
    IndexSpace space(seed);
    const Sample value = space.tree(4);
    const Sample left = space.tree(2);
    const Sample right = space.tree(2);
    const std::string text = fmt::format("y[{}] = if {} <= {} then index({}) else 99 output y",
                                         space.axes(), left.recipe, right.recipe, value.recipe);
    Numbers expected;
    for (int64_t point = 0; point < space.size(); ++point) {
      expected.push_back(left.values[point] <= right.values[point] ? value.values[point] : 99);
    }
    ASSERT_EQ(numbers_of(interpret(reparsed(parse_graph(text)), {})[0]), expected) << text;
  }
}

TEST(Parser, SaysWhatIsWrongAndWhere) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"y[i: 4] = z[i]", "line 2, column 11: no tensor is named z"},
      {"y[i: 4] = x[j]", "line 2, column 13: no axis is named j"},
      {"y[i: 4] = x[i] + 1", "line 2, column 16: add: received float32 and int64"},
      {"y[i: 4] = x[i * i]", "line 2, column 15: expected a constant"},
      {"y[i: 4] = x[i / 0]", "line 2, column 15: expected a positive constant"},
      {"y[i: 4] = x[i", "line 2, column 14: expected ',' or ']', got the end"},
      {"y[i: 4] = x[i] ;", "line 2, column 16: unexpected character ';'"},
      {"y[i: 4, i: 2] = 0", "the axis i is defined twice"},
      {"y[] = exp(1.0, 2.0)", "column 7: exp: expected 1 arguments, got 2"},
      {"y[] = int8(200)", "expected a value of int8, got 200"},
      {"y[] = 1e99", "expected a value of float32"},
      {"y[i: 2] = x[i * -9223372036854775808 / 3]", "an index overflows"},
      {"y[i: 2] = index(i + -9223372036854775808)", "an index overflows"},
      {"y[] = $1", "no value is labelled $1"},
      {"y[] = x[checked(x[0], 4)]", "expected an integer, got float32"},
      {"x[] = 0", "line 2, column 1: the tensor x is defined twice"},
      {"\"y[] = 0", "line 2, column 1: the quotes do not close"},
      {"constant c: int8[1000000000000] = {1}", "expected 1000000000000 values"},
      {"y[] = " + std::string(100'000, '('), "nests more than"},
      {"y[] = x[" + std::string(100'000, '-'), "nests more than"},
  };
  for (const auto& entry : cases) {
    EXPECT_REFUSED(parse_graph("input x: float32[4]\n" + entry.first), Error, entry.second);
  }
  EXPECT_REFUSED(parse_kernel("kernel f() " + std::string(100'000, '{')), Error, "nests more than");
  EXPECT_REFUSED(parse_kernel("kernel f() { { local a: int64[1] } a[0] = 1 }"), Error,
                 "no buffer is named a");
  EXPECT_REFUSED(parse_program("call f()"), Error, "line 1, column 6: no kernel is named f");
}

TEST(Parser, RefusesEveryTruncatedKernel) {
  const std::string text = R"(kernel "f\x41"(y: output float32[4]) task t: 2 {
      for i in 0..2 vector { if i >= 1 { y[2*t + i] += ($1 = -1.5e3) * $1 } } })";
  EXPECT_EQ(parse_kernel(text).name, "fA");
  for (size_t length = 0; length < text.size(); ++length) {
    EXPECT_REFUSED(parse_kernel(text.substr(0, length)), Error, "column");
  }
}

}  // namespace
}  // namespace plait
