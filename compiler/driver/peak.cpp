#include "plait/driver/peak.h"

#include <array>
#include <chrono>

#include "plait/passes/loops.h"

namespace plait {
namespace {

// With 16 registers. There are twice the rows with 32.
constexpr int64_t kRows = 6;
constexpr int64_t kVectors = 2;
constexpr int64_t kSteps = 4;
constexpr int64_t kTasks = 256;
constexpr int64_t kRepeats = 384;
constexpr size_t kOperandBytes = 2 * kRows * kVectors * kAlignment;

struct Arithmetic {
  DType left, right, sum;
  int64_t terms = 1;
};

Arithmetic arithmetic_of(VectorDot dot, bool of_integers) {
  if (!of_integers) return {DType::Float32, DType::Float32, DType::Float32};
  switch (dot) {
    case VectorDot::Halfwords: return {DType::Int16, DType::Int16, DType::Int32, 2};
    case VectorDot::MixedBytes: return {DType::UInt8, DType::Int8, DType::Int32, 4};
    case VectorDot::SignedBytes: return {DType::Int8, DType::Int8, DType::Int32, 4};
    case VectorDot::None: break;
  }
  return {DType::Int16, DType::Int16, DType::Int32};
}

}  // namespace

PeakProbe::PeakProbe(const Machine& machine, bool of_integers) {
  const auto [left_type, right_type, type, terms] = arithmetic_of(machine.vector_dot, of_integers);
  const Var repeat("repeat", kRepeats);
  const Var step("step", kSteps);
  const Var row("row", (machine.vector_registers > 16 ? 2 * kRows : kRows) - (of_integers ? 1 : 0));
  const Var vector("vector", kVectors);
  const Var term("term", terms);
  const Var lane("lane", machine.vector_bytes / 4);
  const int64_t width = kVectors * lane.extent();
  const Buffer left =
      make_buffer("left", left_type, 2 * kSteps * row.extent() * terms, Space::Input);
  const Buffer right = make_buffer("right", right_type, width * terms, Space::Input);
  const Buffer sums = make_buffer("sums", type, row.extent() * width, Space::Local);
  const Buffer result = make_buffer("result", type, sums->size, Space::Output);

  const Index column = Index(vector) * lane.extent() + lane;
  const Index element = Index(row) * width + column;
  const auto over_tile = [&](const Stmt& stmt, const Var& dot) {
    const Stmt lanes = loop(dot, LoopKind::Dot, loop(lane, LoopKind::Vector, stmt));
    return loop(row, LoopKind::Unrolled, loop(vector, LoopKind::Unrolled, lanes));
  };
  const Var once("once", 1);
  // LLVM would work out a product of integers once, unless one of them changes as it goes.
  const Index turn = floor_mod(repeat, 2) * kSteps + step;
  const Index moving = of_integers ? (turn * row.extent() + row) * terms + term : 0;
  const Expr product =
      cast(type, load(left, moving)) * cast(type, load(right, column * terms + term));
  const Stmt update = over_tile(store(sums, element, product, Op::Add), term);
  const Stmt body = block({over_tile(store(sums, element, literal(type, 0)), once),
                           loop(repeat, LoopKind::Serial, loop(step, LoopKind::Unrolled, update)),
                           over_tile(store(result, element, load(sums, element)), once)});
  const Kernel kernel{.name = "peak",
                      .parameters = {left, right, result},
                      .task = Var("task", kTasks),
                      .body = unroll_loops(allocate(sums, body))};
  loaded_ = codegen::jit_compile({&kernel, 1}, machine);
  macs_ = kTasks * kRepeats * kSteps * sums->size * terms;
}

double PeakProbe::measure() const {
  alignas(kAlignment) std::array<std::array<std::byte, kOperandBytes>, 3> memory{};
  const std::array<void*, 3> arguments{memory[0].data(), memory[1].data(), memory[2].data()};
  const auto start = std::chrono::steady_clock::now();
  loaded_.functions[0](arguments.data(), 0, kTasks, 0);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return static_cast<double>(macs_) / elapsed.count();
}

}  // namespace plait
