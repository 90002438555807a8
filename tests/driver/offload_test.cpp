// Descriptions and schedules from C++. The Python tests have the many ways to match and to miss.
#include "passes/support.h"
#include "plait/driver/module.h"
#include "plait/passes/accelerator.h"

namespace plait {
namespace {

using namespace accelerator;
using testing::HasSubstr;

constexpr const char* kDense = R"(
input x: float32[5, 7]
input w: float32[7, 6]
constant b: float32[6] = {1.0, 2.0, 3.0, 4.0, 5.0, 6.0}
y[i: 5, j: 6] = max(sum(k: 7, w[k, j] * x[i, k]) + b[j], 0.0)
output y)";

Expr element(const Operand& operand, const std::vector<Expr>& subscripts) {
  std::vector<Index> indices;
  indices.reserve(subscripts.size());
  for (const Expr& subscript : subscripts) indices.push_back(to_index(subscript, 2));
  return read(operand.symbol, indices);
}

// c += a @ b, on sizes that are all `fixed`, or symbolic if that is 0.
Primitive matmul(int64_t fixed, const std::shared_ptr<const Memory>& memory = nullptr) {
  Primitive primitive{.name = "matmul"};
  const auto size = [&](const char* name) {
    return index_value(fixed > 0 ? Index(fixed) : primitive.add_size(name));
  };
  const Expr rows = size("M"), columns = size("N"), depth = size("K");
  Operand a(Role::Tensor, "a", DType::Float32, {rows, depth});
  Operand b(Role::Tensor, "b", DType::Float32, {depth, columns});
  Operand c(Role::Result, "c", DType::Float32, {rows, columns});
  a.memory = b.memory = c.memory = memory;
  c.axes = {symbol("i"), symbol("j")};
  const Var k = primitive.add_reduce_axis("k", depth);
  c.body = reduce(Op::Add, {k},
                  element(a, {index_value(c.axes[0]), index_value(k)}) *
                      element(b, {index_value(k), index_value(c.axes[1])}));
  primitive.add_operand(a);
  primitive.add_operand(b);
  primitive.set_result(c, literal(DType::Bool, 1));

  std::string call =
      fixed > 0 ? fmt::format("enum {{ M_ = {0}, N_ = {0}, K_ = {0} }};\n", fixed) : "";
  call += memory ? "float *a = spad + a_ / 4, *b = spad + b_ / 4, *c = spad + c_ / 4;\n"
                 : "const float *a = a_, *b = b_; float *c = c_;\n";
  call +=
      "for (int i = 0; i < M_; ++i) for (int j = 0; j < N_; ++j) for (int k = 0; k < K_; ++k)\n"
      "  c[i * N_ + j] += a[i * K_ + k] * b[k * N_ + j];";
  std::vector<std::string> names{"a", "b", "c"};
  if (fixed == 0) names.insert(names.end(), {"M", "N", "K"});
  primitive.set_call(call, names);
  return primitive;
}

Options calling(const Primitive& primitive, Target target = Target::Llvm) {
  const std::string folder = __FILE__;
  Device device{
      "npu", "offload_test.cpp", {"scratchpad.h"}, {}, {folder.substr(0, folder.rfind('/'))}};
  return {.target = target, .accelerator = make_accelerator(std::move(device), {primitive})};
}

Module checked(const char* text, const Options& options) {
  const Graph graph = parse_graph(text);
  Module module = compile(graph, options);
  expect_equal(module.run(sample_inputs(graph)), interpret(graph, sample_inputs(graph)));
  return module;
}

TEST(Offload, WholeFixedAndScratchpadPrimitivesComputeTheLayer) {
  const auto memory = std::make_shared<const Memory>(Memory{
      "spad", 400, "move((char *)spad + offset_, stride_, host_, host_stride_, rows_, row_bytes_);",
      "move(host_, host_stride_, (char *)spad + offset_, stride_, rows_, row_bytes_);", ";"});
  const auto small =
      std::make_shared<const Memory>(Memory{"spad", 160, memory->load, memory->store, ";"});
  for (const Target target : {Target::Llvm, Target::C}) {
    for (const Primitive& primitive : {matmul(0), matmul(4), matmul(0, small), matmul(4, memory)}) {
      const Report report = checked(kDense, calling(primitive, target)).report();
      EXPECT_EQ(report.offloaded_macs, 5 * 6 * 7);
      EXPECT_EQ(std::ranges::count(report.kernels, "npu", &Report::KernelEntry::device), 1);
    }
  }
}

TEST(Offload, SolvesAWindowAndSaysWhyAnotherMisses) {
  Primitive fir{.name = "fir"};
  const auto size = [&](const char* name) { return index_value(fir.add_size(name)); };
  const Expr length = size("L"), count = size("N"), taps = size("K"), stride = size("S"),
             before = size("P");
  Operand x(Role::Tensor, "x", DType::Float32, {length});
  x.padding = literal(DType::Float32, 0);
  const Operand w(Role::Tensor, "w", DType::Float32, {taps});
  Operand y(Role::Result, "y", DType::Float32, {count});
  y.axes = {symbol("i")};
  const Var k = fir.add_reduce_axis("k", taps);
  y.body = reduce(Op::Add, {k},
                  element(x, {index_value(y.axes[0]) * stride + index_value(k) - before}) *
                      element(w, {index_value(k)}));
  fir.add_operand(x);
  fir.add_operand(w);
  fir.set_result(y, literal(DType::Bool, 0));
  fir.add_limit(apply(Op::LessEqual, stride, index_value(2)), "too fast");
  fir.set_call(
      "for (int i = 0; i < N_; ++i) { y_[i] = 0; for (int k = 0; k < K_; ++k) {\n"
      "  const int at = i * S_ + k - P_;  if (at >= 0 && at < L_) y_[i] += x_[at] * w_[k]; } }",
      {"x", "w", "y", "L", "N", "K", "S", "P"});

  const Module module = checked(R"(input x: float32[8] input w: float32[3]
    y[i: 4] = sum(k: 3, w[k] * (if 2*i + k >= 1 then x[2*i + k - 1] else 0.0))
    z[i: 2] = sum(k: 3, w[k] * x[3*i + k])
    output y output z)",
                                calling(fir));
  EXPECT_THAT(
      module.source("tir"),
      HasSubstr("value int32(8), value int32(4), value int32(3), value int32(2), value int32(1))"));
  const std::vector<NearMiss> misses =
      module.report().near_misses.value_or(std::vector<NearMiss>());
  ASSERT_EQ(misses.size(), 1);
  EXPECT_EQ(misses[0].tensor, "z");
  EXPECT_THAT(misses[0].reason, HasSubstr("S is 3"));
  EXPECT_THAT(misses[0].reason, HasSubstr("too fast"));
}

TEST(ScheduleByHand, TakesItsOwnTextBack) {
  const Module automatic = checked(kDense, {});
  const Module again = checked(kDense, {.schedules = parse_schedules(automatic.schedule())});
  EXPECT_EQ(again.source("tir"), automatic.source("tir"));
}

TEST(ScheduleByHand, CachesAndTensorizes) {
  using namespace step;
  Options options = calling(matmul(4));
  options.disable = {"offload"};
  options.schedules["y"] = {Inline{"lhs"},
                            Inline{"rhs"},
                            CacheRead{"acc", "x", "rows"},
                            CacheWrite{"out", "finished"},
                            Split{"acc", "r0", "r0.o", "r0.i", 4},
                            Reorder{"acc", {"r0.o", "i0", "i1", "r0.i"}},
                            Tensorize{"acc", "i0", "matmul"}};
  const Module module = checked(kDense, options);
  EXPECT_EQ(module.report().offloaded_macs, 5 * 6 * 7);
  EXPECT_THAT(module.schedule(), HasSubstr("cache_read(acc, x, rows)"));

  options.accelerator = nullptr;
  EXPECT_REFUSED(checked(kDense, options), Error, "tensorize(acc, i0, matmul): no accelerator");
}

}  // namespace
}  // namespace plait
