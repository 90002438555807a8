#include "plait/passes/work.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/access.h"
#include "analysis/count_stores.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

Work count_work(Kernel kernel) {
  kernel.body = rewrite(kernel.body, [](const Stmt& stmt) {
    return is_fallback(stmt->conditions) ? block({}) : stmt;
  });
  Work work;
  count_stores(
      kernel,
      [](const Stmt& store) {
        return store->combine == Op::Add && is_apply(store->value, Op::Mul);
      },
      [&](const Stmt& store, int64_t times) {
        (is_float(store->value->dtype) ? work.float_macs : work.integer_macs) += times;
      });
  return work;
}

bool reads_memory(const Expr& expr) {
  return !find_all(expr, ExprKind::Read).empty() || !find_all(expr, ExprKind::Load).empty();
}

}  // namespace

int64_t count_macs(const Expr& body) {
  int64_t macs = 0;
  for (const Expr& sum :
       body->has_reduce ? find_all(body, ExprKind::Reduce) : std::vector<Expr>()) {
    if (!is_contraction(sum)) continue;
    const std::vector<Expr> factors = term_of(sum).value->operands;
    if (factors[0] != factors[1] && std::ranges::all_of(factors, reads_memory)) {
      macs += usual_points(sum->axes);
    }
  }
  return macs;
}

std::vector<Work> count_work(const Program& program) {
  std::vector<Work> of_kernels;
  of_kernels.reserve(program.kernels.size());
  for (const Kernel& kernel : program.kernels) of_kernels.push_back(count_work(kernel));
  std::unordered_map<Buffer, int> uses;
  for (const Call& call : program.calls) {
    for (const Argument& argument : call.arguments) ++uses[argument.buffer];
  }
  std::vector<Work> of_calls;
  for (const Call& call : program.calls) {
    Work& work = of_calls.emplace_back(of_kernels[call.kernel]);
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const Buffer& buffer = call.arguments[i].buffer;
      const bool is_scratch = buffer->space == Space::Arena && uses.at(buffer) == 1;
      if (!is_scratch) work.bytes += program.kernels[call.kernel].parameters[i]->bytes();
    }
  }
  return of_calls;
}

}  // namespace plait
