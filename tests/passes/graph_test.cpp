// Each graph here has the output y, which goes without saying where it is the tensor y.
#include "plait/passes/graph.h"

#include <sstream>

#include "passes/support.h"

namespace plait {
namespace {

using Pass = Graph (*)(const Graph&);

Graph parse(const std::string& text) {
  return parse_graph(text.find("output y") == std::string::npos ? text + "\noutput y" : text);
}

std::string without_tags(const Graph& graph) {
  std::istringstream lines(to_string(graph));
  std::string text;
  for (std::string line; std::getline(lines, line);)
    text += line.substr(0, line.find("  @")) + '\n';
  return text;
}

void expect_rewrite(Pass pass, const std::string& given, const std::string& before,
                    const std::string& after) {
  const Graph graph = parse(given + '\n' + before);
  verify(graph);
  const Graph result = pass(graph);
  EXPECT_EQ(without_tags(result), without_tags(parse(given + '\n' + after)));
  expect_computes(result, graph);
}

void expect_kept(Pass pass, const std::string& given, const std::string& text) {
  expect_rewrite(pass, given, text, text);
}

constexpr const char* kVector = "input x: float32[6]";
constexpr const char* kMatrix = "input x: float32[2, 3]";
constexpr const char* kWeighted = R"(
    input x: float32[3]
    constant w: float32[2, 3] = {1.0, 2.0, 3.0, 4.0, 5.0, 6.0}
    constant s: float32[2] = {2.0, -4.0})";

TEST(IsolateReductions, HoistsOverTheVariablesInUse) {
  expect_rewrite(isolate_reductions, kMatrix, "y[i: 2, j: 3] = x[i, j] - max(k: 3, x[i, k])",
                 R"(y[i: 2] = max(k: 3, x[i, k])
                    y_1[i: 2, j: 3] = x[i, j] - y[i]
                    output y = y_1)");
}

TEST(IsolateReductions, KeepsAWholeBody) {
  expect_kept(isolate_reductions, kMatrix, "y[i: 2] = sum(k: 3, x[i, k])");
}

TEST(IsolateReductions, CarriesGuardsAlong) {
  expect_rewrite(isolate_reductions, kMatrix,
                 "y[i: 4] = if i < 2 then sum(k: 3, x[i, k]) else product(k: 3, x[i - 2, k])",
                 R"(y[i: 4] = sum(k: 3, if i < 2 then x[i, k] else 0.0)
         y_1[i: 4] = product(k: 3, if i < 2 then 1.0 else x[i - 2, k])
         y_2[i: 4] = if i < 2 then y[i] else y_1[i]
         output y = y_2)");
}

TEST(IsolateReductions, ReachesNestedOnesAndSubscripts) {
  const Graph graph = parse(R"(
      input x: float32[6]
      input n: int64[2]
      y[i: 3] = sum(k: 2, if i + k < 3 then max(r: 4, x[i + k + r]) else 0.0) +
                x[checked(sum(k: 2, n[k]), 6)])");
  const Graph result = isolate_reductions(graph);
  EXPECT_EQ(topological_order(result).size(), graph.inputs.size() + 4);
  expect_computes(result, graph);
}

TEST(IsolateReductions, HoistsNothingOutOfAnEmptyTensor) {
  expect_rewrite(isolate_reductions, "input x: float32[0, 3]", "y[i: 0] = 1.0 + sum(k: 3, x[i, k])",
                 "y[i: 0] = 1.0");
}

TEST(ComposeViews, FoldsAChainIntoOneSubscript) {
  expect_rewrite(compose_views, kVector, R"(
      a[i: 2, j: 3] = x[3*i + j]
      b[i: 3, j: 2] = a[j, 2 - i]
      y[i: 3] = sum(k: 2, b[i, k]))",
                 "y[i: 3] = sum(k: 2, x[3*k - i + 2])");
}

TEST(ComposeViews, FoldsPadding) {
  expect_rewrite(compose_views, kVector, R"(
      p[i: 7] = if i >= 1 then x[i - 1] else 0.0
      y[i: 6] = sum(k: 2, p[i + k]))",
                 "y[i: 6] = sum(k: 2, if i + k >= 1 then x[i + k - 1] else 0.0)");
}

TEST(ComposeViews, FoldsAConcatOnlyIntoAnother) {
  const std::string concat = "c[i: 12] = if i < 6 then x[i] else x[11 - i]\n";
  expect_kept(compose_views, kVector, concat + "y[i: 12] = -c[i]");
  expect_rewrite(compose_views, kVector, concat + "y[i: 18] = if i < 12 then c[i] else x[i - 12]",
                 "y[i: 18] = if i < 12 then (if i < 6 then x[i] else x[11 - i]) else x[i - 12]");
}

TEST(ComposeViews, KeepsArithmetic) {
  expect_kept(compose_views, kVector, "a[i: 6] = -x[i]  y[i: 6] = a[5 - i]");
}

TEST(ComposeViews, KeepsTheCheckOfAnIndex) {
  const std::string given = "input x: float32[3]  input n: int64[2]";
  expect_kept(compose_views, given, R"(
      b[i: 3, j: 3] = x[j]
      y[i: 2] = b[checked(n[i], 3), 0])");
  expect_kept(compose_views, given, R"(
      p[i: 3, j: 2] = if j < 1 then x[i] else 0.0
      y[i: 2] = p[checked(n[i], 3), 1])");
}

TEST(ComposeViews, StopsBeforeSubscriptsTangle) {
  std::string text = "input v0: float32[35]\n";
  for (int i = 0; i < 60; ++i) {
    text += fmt::format("v{}[f: 35] = v{}[{}]\n", i + 1, i,
                        i % 2 == 0 ? "7*(f % 5) + f / 5" : "(3*f + f / 4 * 4 + 1) % 35");
  }
  const Graph graph = parse(text + "y[f: 35] = v60[f]");
  const Graph result = compose_views(graph);
  EXPECT_THAT(topological_order(result).size(), testing::AllOf(testing::Gt(2), testing::Lt(31)));
  expect_computes(result, graph);
}

Graph fold(const Graph& graph) { return fold_constants(graph, interpret_constants); }

TEST(FoldConstants, EvaluatesWhatNoInputReaches) {
  expect_rewrite(fold, kWeighted, R"(
      a[o: 2] = sum(k: 3, w[o, k])
      b[o: 2] = a[o] * s[o]
      y[o: 2] = x[o] + b[o])",
                 R"(
      constant b: float32[2] = {12.0, -60.0}
      y[o: 2] = x[o] + b[o])");
}

TEST(FoldConstants, MakesALiteralOfASingleValue) {
  expect_rewrite(fold, kWeighted, "t[] = sum(k: 2, s[k])  y[i: 3] = x[i] * t[]",
                 "y[i: 3] = x[i] * -2.0");
}

TEST(FoldConstants, KeepsALargeBroadcast) {
  expect_kept(fold, kWeighted, "y[i: 2500, o: 2] = s[o]");
}

TEST(FoldConstants, KeepsTheCheckOfAnIndexIntoASingleValue) {
  const Graph graph = fold(parse(R"(
      input n: int64[1]
      constant c: float32[1] = {5.0}
      y[] = c[checked(n[0], 1)])"));
  EXPECT_THROW(interpret(graph, {array_of({1}, DType::Int64)}), Error);
}

TEST(EliminateCommon, MergesChainsWhateverTheirAxesAreCalled) {
  expect_rewrite(eliminate_common, kMatrix, R"(
      a[i: 2] = sum(k: 3, x[i, k])
      b[j: 2] = sum(r: 3, x[j, r])
      c[i: 2] = -a[i]
      d[i: 2] = -b[i]
      y[i: 2] = c[i] * d[1 - i])",
                 R"(
      a[i: 2] = sum(k: 3, x[i, k])
      c[i: 2] = -a[i]
      y[i: 2] = c[i] * c[1 - i])");
}

TEST(EliminateCommon, TellsNearTwinsApart) {
  for (const char* twin : {"max(k: 3, x[i, k])", "sum(k: 2, x[i, k])", "sum(k: 3, x[k, i])"}) {
    expect_kept(
        eliminate_common, "input x: float32[3, 3]",
        fmt::format("a[i: 3] = sum(k: 3, x[i, k])  b[i: 3] = {}  y[i: 3] = a[i] - b[i]", twin));
  }
  expect_kept(eliminate_common, kVector, R"(
      a[i: 6] = x[i] * 0.0
      b[i: 6] = x[i] * -0.0
      y[i: 6] = 1.0 / a[i] + 1.0 / b[i])");
}

TEST(Fuse, MakesAnEpilogueOfElementwiseWork) {
  expect_rewrite(fuse, kWeighted, R"(
      c[o: 2] = sum(k: 3, x[k] * w[o, k])
      d[o: 2] = c[o] + s[o]
      y[o: 2] = max(d[o], 0.0))",
                 "y[o: 2] = max(sum(k: 3, x[k] * w[o, k]) + s[o], 0.0)");
}

TEST(Fuse, RecordsTheOperators) {
  const Graph result = fuse(parse(R"(
      input x: float32[6]
      a[i: 6] = -x[i]  @negative
      b[i: 6] = abs(a[i])  @abs
      y[i: 6] = b[i] + 1.0  @add)"));
  EXPECT_THAT(result.outputs[0].tensor->merged, testing::ElementsAre("negative", "abs"));
}

TEST(Fuse, ClosesADiamond) {
  expect_rewrite(fuse, kVector, R"(
      a[i: 6] = -x[i]
      b[i: 6] = max(a[i], 0.0)
      y[i: 6] = a[i] * b[i])",
                 "y[i: 6] = -x[i] * max(-x[i], 0.0)");
}

TEST(Fuse, InlinesIntoAReductionThatReadsEachElementOnce) {
  expect_rewrite(fuse, kMatrix, "a[i: 2, j: 3] = -x[i, j]  y[i: 2] = max(k: 3, a[i, k])",
                 "y[i: 2] = max(k: 3, -x[i, k])");
}

TEST(Fuse, InlinesAFactorThatWillBeStaged) {
  expect_rewrite(fuse, kWeighted, "a[i: 3] = -x[i]  y[o: 2] = sum(k: 3, a[k] * w[o, k])",
                 "y[o: 2] = sum(k: 3, -x[k] * w[o, k])");
}

TEST(Fuse, ComputesNothingTwice) {
  for (const char* readers : {
           "y[i: 6] = a[i] + 1.0  z[i: 6] = a[i] * 2.0  output z",
           "y[i: 6] = a[i] + 1.0  output a",
           "y[i: 4] = sum(k: 3, a[i + k])",
           "y[i: 5] = a[i] + a[i + 1]",
           "y[i: 6, j: 2] = a[i] + x[j]",
           "y[i: 12] = a[i / 2] + 1.0",
           "y[i: 4, j: 3] = a[i + j] + 1.0",
       }) {
    expect_kept(fuse, kVector, std::string("a[i: 6] = -x[i]\n") + readers);
  }
}

TEST(Fuse, LeavesOneUnconditionalReductionInAKernel) {
  const std::string sum = "a[i: 2] = sum(k: 3, x[i, k])\n";
  expect_kept(fuse, kMatrix, sum + "y[i: 3] = if i < 2 then a[i] else 1.0");
  expect_kept(fuse, kMatrix, sum + "y[] = max(k: 2, a[k])");
  const std::string peak = "b[i: 2] = max(k: 3, x[i, k])\n";
  expect_rewrite(fuse, kMatrix, sum + peak + "y[i: 2] = a[i] - b[i]",
                 peak + "y[i: 2] = sum(k: 3, x[i, k]) - b[i]");
}

TEST(Fuse, CutsALongChainBeforeItNestsTooDeep) {
  std::string text = "input v0: int32[2]\n";
  for (int i = 0; i < 600; ++i) text += fmt::format("v{0}[i: 2] = v{1}[i] + v{1}[i]\n", i + 1, i);
  const Graph graph = parse(text + "y[i: 2] = v600[i] + v0[i]");
  const Graph result = fuse(graph);
  EXPECT_LT(topological_order(result).size(), 20);
  expect_computes(result, graph);
}

Graph fold_all_scales(const Graph& graph) { return fold(fold_scales(graph, interpret_constants)); }

constexpr const char* kLearned = R"(
    input x: float32[3]
    constant w: float32[2, 3] = {1.0, 2.0, 3.0001220703125, 4.0, 5.0001220703125, 6.0}
    constant s: float32[2] = {2.0, -4.0})";

TEST(FoldScales, MovesAScaleIntoTheWeightsAndTheBias) {
  const Graph graph = parse(std::string(kLearned) + R"(
      y[o: 2] = max((sum(k: 3, x[k] * w[o, k]) + 1.0) * s[o] + s[o], 0.0))");
  const Graph result = fold_all_scales(graph);
  EXPECT_EQ(without_tags(result), without_tags(parse(R"(
      input x: float32[3]
      constant w: float32[2, 3] = {2.0, 4.0, 6.000244140625, -16.0, -20.00048828125, -24.0}
      constant y.bias: float32[2] = {4.0, -8.0}
      y[o: 2] = max(sum(k: 3, x[k] * w[o, k]) + y.bias[o], 0.0))")));
  expect_computes(result, graph);
}

TEST(FoldScales, KeepsWhatWouldCostMoreOrDiffer) {
  for (const char* text : {
           "y[o: 2] = ($1 = sum(k: 3, x[k] * w[o, k])) * s[o] + $1",
           "y[o: 2] = sum(k: 3, x[k] * w[o, k]) * x[o]",
           "y[o: 2] = max(k: 3, x[k] * w[o, k]) * s[o]",
           "y[o: 2] = abs(sum(k: 3, x[k] * w[o, k])) * s[o]",
           "y[o: 2, p: 2] = sum(k: 3, x[k] * w[o, k]) * s[p]",
           "y[o: 2] = sum(k: 2, x[k] * w[0, o + k]) * s[o]",
       }) {
    expect_kept(fold_all_scales, kLearned, text);
  }
}

TEST(FoldScales, KeepsWholeFiltersAndWhatWouldLeaveTheRange) {
  expect_kept(fold_all_scales, kWeighted, "y[o: 2] = sum(k: 3, x[k] * w[o, k]) * s[o]");
  for (const char* text :
       {"y[o: 2] = sum(k: 3, x[k] * w[o, k]) * 1e38", "y[o: 2] = sum(k: 3, x[k] * w[o, k]) * 1e-38",
        "y[o: 2] = (sum(k: 3, x[k] * w[o, k]) + 1e38) * s[o]"}) {
    expect_kept(fold_all_scales, kLearned, text);
  }
}

constexpr const char* kPadded =
    "y[i: 6] = sum(k: 2, (if i + k >= 1 then x[i + k - 1] else {}) * w[k])";

TEST(SkipPadding, MovesTheTestOutsideTheProduct) {
  expect_rewrite(skip_padding, "input x: float32[6]  constant w: float32[2] = {3.0, 5.0}",
                 fmt::format(kPadded, "0.0"),
                 "y[i: 6] = sum(k: 2, if i + k >= 1 then x[i + k - 1] * w[k] else 0.0)");
}

TEST(SkipPadding, TrustsIntegersEvenFromAnInput) {
  expect_rewrite(skip_padding, "input x: int64[6]  input w: int64[2]", fmt::format(kPadded, "0"),
                 "y[i: 6] = sum(k: 2, if i + k >= 1 then x[i + k - 1] * w[k] else 0)");
}

TEST(SkipPadding, KeepsTermsThatMayNotBeZero) {
  for (const auto& [weights, padding] : {std::pair{"constant w: float32[2] = {inf, 5.0}", "0.0"},
                                         {"constant w: float32[2] = {nan, 5.0}", "0.0"},
                                         {"input w: float32[2]", "0.0"},
                                         {"constant w: float32[2] = {3.0, 5.0}", "1.0"}}) {
    expect_kept(skip_padding, fmt::format("{} {}", kVector, weights),
                fmt::format(kPadded, padding));
  }
}

constexpr const char* kParts = R"(
    input x: float32[6]
    a[i: 6] = -x[i]
    b[i: 6] = abs(x[i]))";

TEST(FoldConcats, KeepsOneThatItsPartsCanBeWrittenInto) {
  expect_kept(fold_concats, kParts, R"(
      c[i: 12] = if i < 6 then a[i] else b[i - 6]
      y[] = sum(k: 12, c[k]))");
}

TEST(FoldConcats, FoldsOneWithAPartThatCannotMove) {
  for (const auto& [part, more] : {std::pair{"x", ""}, {"a", ""}, {"b", "output b"}}) {
    expect_rewrite(
        fold_concats, kParts,
        fmt::format("c[i: 12] = if i < 6 then a[i] else {}[i - 6]  y[] = sum(k: 12, c[k]) {}", part,
                    more),
        fmt::format("y[] = sum(k: 12, if k < 6 then a[k] else {}[k - 6]) {}", part, more));
  }
}

TEST(FoldConcats, GivesASharedPartToTheLast) {
  const std::string last = R"(
      d[i: 18] = if i < 12 then (if i < 6 then a[i] else b[i - 6]) else e[i - 12]
      y[] = sum(k: 18, d[k]))";
  expect_rewrite(fold_concats, kParts, R"(
      c[i: 12] = if i < 6 then a[i] else b[i - 6]
      e[i: 6] = sum(k: 12, c[k]))" + last,
                 "e[i: 6] = sum(k: 12, if k < 6 then a[k] else b[k - 6])" + last);
}

TEST(SeparateOutputs, GivesEachItsOwnTensor) {
  expect_rewrite(separate_outputs, "input x: float32[6]  a[i: 6] = -x[i]  output a",
                 "y[i: 6] = abs(x[i])  output same = x  output again = a", R"(
      y[i: 6] = abs(x[i])
      same[i0: 6] = x[i0]
      again[i0: 6] = a[i0]
      output same
      output again)");
}

}  // namespace
}  // namespace plait
