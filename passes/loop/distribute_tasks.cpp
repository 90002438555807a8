// Numbers the iterations of a kernel's Parallel loops, so that a thread can run any range of them.
//
//   for i in 0..4 parallel { for j in 0..3 parallel { A } };  for k in 0..5 parallel { B }
//   =>  if task < 12 { let i = task / 3;  let j = task % 3;  A }
//       if task >= 12 { let k = task - 12;  B }
#include <algorithm>

#include "plait/passes/loops.h"

namespace plait {
namespace {

bool has_tasks(const Stmt& stmt) {
  return stmt->loop == LoopKind::Parallel ||
         (stmt->kind == StmtKind::Block && std::ranges::any_of(stmt->children, has_tasks));
}

int64_t count_tasks(const Stmt& stmt) {
  if (!has_tasks(stmt)) return 1;
  if (stmt->kind == StmtKind::For) return stmt->var.extent() * count_tasks(stmt->body());
  int64_t count = 0;
  for (const Stmt& child : stmt->children) count += count_tasks(child);
  return count;
}

Stmt select_task(const Stmt& stmt, const Index& task);

// Bisects, since a concatenation may have thousands of pieces.
Stmt select_among(std::span<const Stmt> parts, const Index& task) {
  if (parts.size() == 1) return select_task(parts[0], task);
  std::vector<Stmt> halves;
  int64_t first = 0;
  for (const std::span<const Stmt> half :
       {parts.first(parts.size() / 2), parts.subspan(parts.size() / 2)}) {
    int64_t count = 0;
    for (const Stmt& part : half) count += count_tasks(part);
    const Var within("task", count);
    halves.push_back(guard({task - first, below(task, first + count)},
                           let(within, task - first, select_among(half, within))));
    first += count;
  }
  return block(halves);
}

Stmt select_task(const Stmt& stmt, const Index& task) {
  if (!has_tasks(stmt)) return stmt;
  if (stmt->kind == StmtKind::Block) return select_among(stmt->children, task);
  const int64_t each = count_tasks(stmt->body());
  return let(stmt->var, floor_div(task, each), select_task(stmt->body(), floor_mod(task, each)));
}

}  // namespace

Stmt join_independent(std::vector<Stmt> nests) {
  if (std::ranges::any_of(nests, has_tasks)) {
    for (Stmt& nest : nests) nest = loop(Var("nest", 1), LoopKind::Parallel, nest);
  }
  return block(nests);
}

Kernel distribute_tasks(Kernel kernel) {
  kernel.task = Var("task", count_tasks(kernel.body));
  kernel.body = select_task(kernel.body, kernel.task);
  return kernel;
}

}  // namespace plait
