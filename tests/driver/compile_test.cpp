#include <map>

#include "passes/support.h"
#include "plait/driver/module.h"
#include "plait/driver/pipeline.h"
#include "plait/ir/rewrite.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/nn.h"

namespace plait {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using testing::SizeIs;

Tensor input(const std::string& name, const Shape& shape, DType dtype = DType::Float32) {
  return placeholder(name, dtype, shape);
}

Tensor weights(const Shape& shape, unsigned seed = 7) {
  return constant("w", sample(DType::Float32, shape, seed));
}

Graph graph_of(const Tensor& result) {
  Graph graph{{}, {{"y", result}}};
  for (const Tensor& tensor : topological_order(graph)) {
    if (tensor->kind == TensorKind::Input) graph.inputs.push_back(tensor);
  }
  return graph;
}

Tensor conv(const Tensor& x, const Tensor& w, const ops::Slide& slide = {}, int64_t groups = 1) {
  return ops::conv(x, w, nullptr, {{slide, slide}, groups});
}

Tensor shuffle(const Tensor& x) {
  const Shape& shape = x->shape;
  const Tensor groups = ops::reshape(x, {1, 2, shape[1] / 2, shape[2], shape[3]});
  return ops::reshape(ops::transpose(groups, std::vector<int64_t>{0, 2, 1, 3, 4}), shape);
}

constexpr ops::Slide kSame{.padding = {1, 1}};

// Something for every optimizing pass to do.
Graph small_network() {
  const Tensor x = input("x", {1, 2, 4, 5});
  const Tensor first = conv(x, weights({3, 2, 3, 3}), kSame);
  const Tensor scaled = ops::relu(ops::multiply(first, ops::abs(weights({3, 1, 1}))));
  const Tensor twins = ops::add(ops::abs(scaled), ops::abs(scaled));
  const Tensor side = conv(ops::concatenate({twins, x}, 1), weights({3, 5, 1, 1}));
  const Tensor mixed = shuffle(ops::concatenate({scaled, side}, 1));
  const Tensor pooled = ops::max_pool(mixed, {{2, 2}, {{.stride = 2}, {.stride = 2}}});
  const Tensor scores = ops::matmul(ops::reshape(pooled, {6, 4}), weights({4, 3}));
  return graph_of(ops::strided_set(scores, input("u", {2, 1}), {1, 2}, {2, 1}));
}

Module expect_runs(const Graph& graph, const Options& options = {}) {
  Module module = compile(graph, options);
  expect_equal(module.run(sample_inputs(graph)), interpret(graph, sample_inputs(graph)));
  return module;
}

TEST(Compile, RunsConvolutionsOfOddSizes) {
  const Tensor x = input("x", {1, 6, 7, 9});
  expect_runs(graph_of(conv(x, weights({17, 6, 3, 3}), {.stride = 2, .padding = {1, 2}})));
  expect_runs(graph_of(conv(x, weights({9, 2, 2, 3}), {.dilation = 2, .padding = {2, 0}}, 3)));
  expect_runs(graph_of(conv(x, weights({6, 1, 3, 3}), kSame, 6)));
  expect_runs(graph_of(conv(x, input("w", {5, 6, 3, 2}), kSame)));
}

TEST(Compile, RunsMatmulsWithATransposedOperand) {
  expect_runs(graph_of(ops::matmul(input("a", {13, 21}), ops::transpose(input("b", {19, 21})))));
  expect_runs(graph_of(ops::matmul(ops::transpose(input("a", {21, 13})), weights({21, 19}))));
}

TEST(Compile, RunsANetwork) { expect_runs(small_network()); }

TEST(Compile, KeepsTheNanOfPaddingTimesInfinity) {
  expect_runs(parse_graph(R"(
      input x: float32[4]
      constant w: float32[2] = {inf, 1.0}
      y[i: 4] = sum(k: 2, (if i + k >= 1 then x[i + k - 1] else 0.0) * w[k])
      output y)"));
}

TEST(Compile, SumsUpToALoadedLength) {
  expect_runs(parse_graph(R"(
      input x: float32[8]  input n: int64[1]
      y[] = sum(k: 8, if k <= checked(n[0], 3) + 4 then x[k] else 0.0)
      output y)"));
}

TEST(Compile, GivesTheSameBitsOnAnyNumberOfThreads) {
  const Graph graph = graph_of(ops::matmul(ops::tanh(input("a", {61, 67})), weights({67, 131})));
  const std::vector<Array> inputs = sample_inputs(graph);
  EXPECT_GT(run_pipeline(graph, {.threads = 3}).program.kernels.back().task.extent(), 1);
  EXPECT_EQ(numbers_of(compile(graph, {.threads = 3}).run(inputs)[0]),
            numbers_of(compile(graph, {.threads = 1}).run(inputs)[0]));
}

TEST(Compile, FoldsLargeConstantsByCompilingThem) {
  const Tensor w = weights({40, 40});
  const Graph graph =
      graph_of(ops::add(input("x", {40}), ops::add(ops::matmul(w, w), ops::abs(w))));
  EXPECT_THAT(expect_runs(graph).report().kernels, SizeIs(1));
}

TEST(Compile, ReportsAGatherOutOfRangeAndRunsAgain) {
  const Tensor x = input("x", {3});
  const Tensor n = input("n", {2}, DType::Int64);
  const Module module = compile({{n, x}, {{"y", ops::take(x, n, 0)}}});
  const auto gather = [&](const Numbers& indices) {
    return numbers_of(module.run({array_of(indices, DType::Int64), array_of({5, 6, 7})})[0]);
  };
  EXPECT_REFUSED(gather({0, 3}), Error, "out of range");
  EXPECT_REFUSED(gather({-4, 0}), Error, "take");
  EXPECT_THAT(gather({-1, 0}), ElementsAre(7, 5));
}

TEST(Compile, ChecksAnIndexThatCannotChangeTheAddress) {
  for (const char* text : {
           "input x: float32[1]  y[] = x[checked(n[0], 1)]",
           "input x: float32[0]  y[] = x[checked(n[0], 0)]",
           "input x: float32[1]  b[i: 3] = x[0]  y[] = b[checked(n[0], 3)]",
           "input x: float32[1]  y = x with () [checked(n[0], 1)] = 1.0",
       }) {
    const Graph graph = parse_graph(fmt::format("input n: int64[1]  {}  output y", text));
    std::vector<Array> inputs = sample_inputs(graph);
    inputs[0] = array_of({3}, DType::Int64);
    EXPECT_THROW(interpret(graph, inputs), Error) << text;
    EXPECT_THROW(compile(graph).run(inputs), Error) << text;
  }
}

TEST(Compile, LetsTheLastOfCollidingUpdatesWin) {
  expect_runs(graph_of(
      ops::scatter(input("x", {3, 2}), input("n", {9, 2}, DType::Int64), input("u", {9, 2}), 0)));
}

TEST(Compile, UpdatesAnInputOnlyIfItIsDonated) {
  const Tensor offset = input("at", {}, DType::Int64);
  const Graph graph =
      graph_of(ops::strided_set(input("x", {6, 9}), input("u", {2, 3}), {offset, 1}, {1, 2}));
  const std::vector<Array> inputs = sample_inputs(graph);
  const Module copying = expect_runs(graph);
  copying.run(inputs);
  EXPECT_FALSE(copying.alias(0));
  expect_equal(inputs, sample_inputs(graph));

  const Module in_place = expect_runs(graph, {.donate = {"x"}});
  EXPECT_EQ(in_place.run(inputs)[0].data.get(), inputs[0].data.get());
  EXPECT_EQ(in_place.report().copied_bytes, 2 * 3 * 4);
}

TEST(Compile, RefusesBadOptions) {
  const Graph graph = graph_of(ops::abs(input("x", {2})));
  EXPECT_REFUSED(compile(graph, {.disable = {"fusion"}}), Error, "'fusion', expected one of");
  EXPECT_REFUSED(compile(graph, {.donate = {"z"}}), Error, "expected one of the inputs: x");
  EXPECT_REFUSED(compile(graph, {.threads = -1}), Error, "received -1 threads");
}

TEST(Pipeline, IsRightWithEachPassOffAndWithAllOff) {
  const Graph graph = small_network();
  const std::vector<Array> expected = interpret(graph, sample_inputs(graph));
  std::vector<std::vector<std::string>> choices{{}, pass_names()};
  for (const std::string& name : pass_names()) choices.push_back({name});
  for (const std::vector<std::string>& disabled : choices) {
    SCOPED_TRACE(testing::PrintToString(disabled));
    const PassObserver expect_enabled = [&](std::string_view name, const auto& pass) {
      EXPECT_THAT(disabled, testing::Not(testing::Contains(name)));
      pass();
    };
    const Compilation compilation =
        run_pipeline(graph, {.threads = 2, .disable = disabled}, expect_enabled);
    expect_equal(interpret(compilation.program, sample_inputs(graph)), expected);
  }
}

// Whether `stmt` holds a loop, other than a vector. Fails on any test or division in the innermost.
bool expect_plain_inner_loops(const Stmt& stmt) {
  bool holds_loop = false;
  for (const Stmt& child : stmt->children) holds_loop |= expect_plain_inner_loops(child);
  if (holds_loop || stmt->kind != StmtKind::For || stmt->loop == LoopKind::Vector)
    return holds_loop;
  bool is_plain = true;
  Var lane;
  visit(stmt, [&](const Stmt& inner) {
    // A condition on the lane alone is a constant mask.
    if (inner->loop == LoopKind::Vector) lane = inner->var;
    for (const Index& condition : inner->conditions) is_plain &= condition.vars() == VarSet{lane};
    if (inner->value) is_plain &= find_all(inner->value, ExprKind::If).empty();
  });
  visit_accesses(stmt,
                 [&](const Address& address, bool) { is_plain &= address.offset.is_affine(); });
  EXPECT_TRUE(is_plain) << to_string(stmt);
  return true;
}

TEST(Pipeline, LeavesNoTestOrDivisionInAnInnerLoop) {
  const Tensor x = input("x", {1, 16, 10, 23});
  const Tensor z = input("z", {1, 6, 10, 23});
  const std::map<std::string, Tensor> results{
      {"padded", conv(x, weights({32, 16, 3, 3}), kSame)},
      {"strided", conv(x, weights({32, 16, 3, 3}), {.stride = 2, .padding = {1, 1}})},
      {"shuffle", ops::multiply(shuffle(x), x)},
      {"concat", ops::cast(ops::concatenate({x, z, x}, 1), DType::Int32)},
      {"concat into conv", conv(ops::concatenate({x, z}, 1), weights({32, 22, 1, 1}))},
  };
  for (const char* cpu : {"skylake-avx512", "haswell", "neoverse-n1"}) {
    for (const auto& [name, result] : results) {
      SCOPED_TRACE(name + " on " + cpu);
      const Program program =
          run_pipeline(graph_of(result),
                       {.cpu = cpu, .threads = 1, .disable = {"winograd", "pack_operands"}})
              .program;
      ASSERT_THAT(program.kernels, SizeIs(1));
      EXPECT_TRUE(expect_plain_inner_loops(program.kernels[0].body));
    }
  }
}

Report report_of(const Tensor& result) {
  const Graph graph = graph_of(result);
  return make_report(graph, run_pipeline(graph, {.threads = 1}));
}

TEST(Report, ListsKernelsWeightsAndWork) {
  const Tensor hidden = ops::relu(ops::matmul(input("x", {4, 8}), weights({8, 16})));
  const Report report = report_of(ops::matmul(hidden, weights({16, 32})));
  EXPECT_THAT(report.kernels,
              ElementsAre(Field(&Report::KernelEntry::ops, ElementsAre("matmul", "relu")),
                          Field(&Report::KernelEntry::ops, ElementsAre("matmul"))));
  EXPECT_EQ(report.macs, (4 * 8 * 16) + (4 * 16 * 32));
  EXPECT_EQ(report.weight_bytes, ((8 * 16) + (16 * 32)) * 4);
  EXPECT_EQ(report.arena_bytes, 4 * 16 * 4);
  EXPECT_THAT(report.copies, IsEmpty());
}

TEST(Report, CountsPaddingTapsAndNoSquares) {
  const Tensor x = input("x", {1, 2, 5, 5});
  EXPECT_EQ(report_of(conv(x, weights({4, 1, 3, 3}), kSame, 2)).macs, 4 * 25 * 9);
  EXPECT_EQ(report_of(ops::layer_norm(x, nullptr, nullptr, 1e-5, -1)).macs, 0);
}

TEST(Report, NamesEachCopyThatRemains) {
  const Tensor x = input("x", {3, 5});
  EXPECT_THAT(report_of(ops::reshape(x, {15})).kernels, IsEmpty());
  const Report report = report_of(ops::transpose(x));
  ASSERT_THAT(report.copies, SizeIs(1));
  EXPECT_EQ(report.copies[0].op, "transpose");
  EXPECT_EQ(report.copies[0].bytes, 60);
  EXPECT_EQ(report.copied_bytes, 60);
  EXPECT_REFUSED(compile(graph_of(ops::transpose(x)), {.no_copies = true}), Error,
                 "transpose copies 60 bytes");
}

}  // namespace
}  // namespace plait
