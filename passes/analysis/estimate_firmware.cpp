// Weighs each store by the operations in it: once for the code, and each time that it runs for the
// cycles. docs/benchmarks.md says how near that comes.
#include <algorithm>
#include <cmath>

#include "analysis/count_stores.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/work.h"

namespace plait {
namespace {

constexpr double kInstructionBytes = 3.4, kKernelBytes = 120;
// Such as an exponential, in simple operations.
constexpr double kLibraryCall = 25;

struct Operations {
  double integer = 0, real = 0;
};

Operations operations_in(const Stmt& store) {
  Operations count{.integer = store->buffer->space == Space::Local ? 0.0 : 3.0};
  if (store->combine) (is_float(store->value->dtype) ? count.real : count.integer) += 1;
  visit(store->value, [&](const Expr& node) {
    if (node->kind == ExprKind::Load && node->buffer->space != Space::Local) count.integer += 1.5;
    const bool has_floats =
        is_float(node->dtype) || (!node->operands.empty() && is_float(node->operands[0]->dtype));
    if (node->kind == ExprKind::Cast && has_floats) count.real += 1;
    if (node->kind != ExprKind::Apply) return;
    const bool is_call = node->op >= Op::Exp && node->op <= Op::Cos;
    // The parts of a high product are one instruction together.
    if (has_floats) count.real += is_call ? kLibraryCall : 1;
    if (!has_floats && node->dtype != DType::Int64) count.integer += 1;
  });
  return count;
}

// For each lane.
double cycles_of(const Stmt& store, const Machine& machine, double lanes) {
  const Timings& timings = machine.timings;
  if (store->combine == Op::Add && store->value->dtype == DType::Int32 &&
      is_apply(store->value, Op::Mul) && lanes > 0) {
    const auto is_own = [&](const Expr& factor) {
      return std::ranges::find_first_of(factor->vars, store->index.vars()) != factor->vars.end();
    };
    return std::ranges::all_of(store->value->operands, is_own) ? timings.depthwise_product
                                                               : timings.product;
  }
  const auto [integer, real] = operations_in(store);
  const double cycles = (integer * timings.integer_operation) + (real * timings.float_operation);
  return machine.vector_bytes > 0 && lanes > 0 ? cycles / lanes : cycles;
}

}  // namespace

FirmwareEstimate estimate_firmware(const Program& program, const Machine& machine) {
  double bytes = 0;
  std::vector<double> of_kernels;
  for (const Kernel& kernel : program.kernels) {
    std::unordered_map<Stmt, double> lanes;
    bytes += kKernelBytes;
    visit(kernel.body, [&](const Stmt& stmt) {
      if (stmt->loop == LoopKind::Vector)
        visit(stmt,
              [&](const Stmt& inner) { lanes[inner] = static_cast<double>(stmt->var.extent()); });
      if (stmt->kind != StmtKind::Store) return;
      // A float operation is one instruction, or a call.
      Machine counting = machine;
      counting.timings.float_operation = 2;
      bytes += kInstructionBytes * cycles_of(stmt, counting, lanes[stmt]) *
               std::max(lanes[stmt], 1.0) / std::max(machine.timings.integer_operation, 1.25);
    });
    double& cycles = of_kernels.emplace_back();
    count_stores(
        kernel, [](const Stmt&) { return true; },
        [&](const Stmt& store, int64_t times) {
          cycles += static_cast<double>(times) * cycles_of(store, machine, lanes[store]);
        });
  }
  double cycles = 0;
  for (const Call& call : program.calls) cycles += of_kernels[call.kernel];
  return {.code_bytes = std::llround(bytes), .cycles = std::llround(cycles)};
}

}  // namespace plait
