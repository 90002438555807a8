#include "plait/passes/work.h"

#include <unordered_map>

#include "analysis/count_stores.h"

namespace plait {
namespace {

Work count_macs(const Kernel& kernel) {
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

}  // namespace

std::vector<Work> count_work(const Program& program) {
  std::vector<Work> of_kernels;
  of_kernels.reserve(program.kernels.size());
  for (const Kernel& kernel : program.kernels) of_kernels.push_back(count_macs(kernel));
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
