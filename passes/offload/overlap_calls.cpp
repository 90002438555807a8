// Puts the CPU's independent kernels between the start of a call and its wait.
//
//   a = cpu(x);  b = { start(x); wait() };  y = cpu(a, b)
//   =>  start(x);  a = cpu(x);  wait();  y = cpu(a, b)
//
// A kernel of several calls is cut at its last wait, which takes along the stores that follow it.
// The wait has the call's arguments too, which keeps their bytes from being used again until then.
#include <algorithm>

#include "analysis/access.h"
#include "plait/passes/offload.h"
#include "quantized/value_range.h"

namespace plait {
namespace {

bool is_wait(const Stmt& stmt) { return stmt->function && stmt->function->finishes; }

// The look-up of a byte in a table of 256 is checked too, but always passes.
bool may_fail(const Index& index) {
  bool is_unsure = false;
  for_each_atom(index, [&](const AtomNode& atom) {
    if (atom.kind != AtomKind::Checked) return;
    const ValueRange range = value_range(atom.value);
    is_unsure |= range.min < 0 || range.max >= static_cast<double>(atom.right.range().min);
  });
  return is_unsure;
}

// A kernel that failed would leave the device running.
bool is_sure_cpu_work(const Kernel& kernel) {
  bool is_sure = true;
  visit(kernel.body, [&](const Stmt& stmt) {
    std::vector<Index> indices = stmt->conditions;
    indices.insert(indices.end(), {stmt->index, stmt->begin, stmt->end});
    if (stmt->value) std::ranges::move(indices_in(stmt->value), std::back_inserter(indices));
    is_sure &= !stmt->function && std::ranges::none_of(indices, may_fail);
  });
  return is_sure;
}

bool are_independent(const Program& program, const Call& work, const Call& device) {
  const auto writes = [&](const Call& call, size_t i) {
    return program.kernels[call.kernel].parameters[i]->space == Space::Output;
  };
  for (size_t i = 0; i < work.arguments.size(); ++i) {
    for (size_t j = 0; j < device.arguments.size(); ++j) {
      if (work.arguments[i].buffer == device.arguments[j].buffer &&
          (writes(work, i) || writes(device, j)))
        return false;
    }
  }
  return true;
}

// Moves next to `device` each call from there towards `end` that needs neither it nor a call that
// stays behind. Returns the end of those.
template <class Iterator>
Iterator gather(const Program& program, const Iterator& device, const Iterator& end) {
  Iterator gathered = device + 1;
  for (Iterator call = gathered; call != end && is_sure_cpu_work(program.kernels[call->kernel]);
       ++call) {
    const auto is_free_of = [&](const Call& other) {
      return are_independent(program, *call, other);
    };
    if (is_free_of(*device) && std::all_of(gathered, call, is_free_of))
      std::rotate(gathered++, call, call + 1);
  }
  return gathered;
}

size_t add_part(Program& program, Kernel kernel, const char* suffix,
                const std::vector<Stmt>& stmts) {
  kernel.name += suffix + std::to_string(program.kernels.size());
  kernel.body = block(stmts);
  program.kernels.push_back(std::move(kernel));
  return program.kernels.size() - 1;
}

}  // namespace

Program overlap_calls(Program program) {
  std::vector<Call>& calls = program.calls;
  for (auto call = calls.begin(); call != calls.end(); ++call) {
    const Kernel kernel = program.kernels[call->kernel];
    if (kernel.body->kind != StmtKind::Block) continue;
    const std::vector<Stmt>& stmts = kernel.body->children;
    const auto last_wait = std::find_if(stmts.rbegin(), stmts.rend(), is_wait);
    if (last_wait == stmts.rend()) continue;
    const auto first = gather(program, std::make_reverse_iterator(call + 1), calls.rend()).base();
    const auto end = gather(program, call, calls.end());
    if (end - first == 1) continue;
    const auto cut = last_wait.base() - 1;
    Call wait = *call;
    wait.ops = {"wait"};
    wait.kernel = add_part(program, kernel, "_wait", {cut, stmts.end()});
    call->kernel = add_part(program, kernel, "_start", {stmts.begin(), cut});
    std::rotate(first, call, call + 1);
    call = calls.insert(end, std::move(wait));
  }
  return program;
}

}  // namespace plait
