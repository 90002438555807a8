// Numbers the iterations of a kernel's Parallel loops, so that a thread can run any range of them.
//
//   for i in 0..4 parallel { for j in 0..3 parallel { A } };  for k in 0..5 parallel { B }
//   =>  if task < 12 { let i = task / 3;  let j = task % 3;  A }
//       if task >= 12 { let k = task - 12;  B }
//
// The Wave loops around those are numbered in the same way. Where sizes decide the number of
// iterations, the kernel has a fixed number of tasks, and each takes its share of the live ones.
#include <algorithm>

#include "plait/passes/loops.h"

namespace plait {
namespace {

constexpr int64_t kTasksForSizes = 128;

// The parts of a statement that the loops of one kind make.
class Numbering {
 public:
  using Finisher = std::function<Stmt(const Stmt&)>;

  constexpr Numbering(LoopKind kind, const char* name) : kind_(kind), name_(name) {}

  bool divides(const Stmt& stmt) const {
    return stmt->loop == kind_ ||
           ((stmt->kind == StmtKind::Block || stmt->kind == StmtKind::Guard) &&
            std::ranges::any_of(stmt->children, [&](const Stmt& child) { return divides(child); }));
  }

  Index count(const Stmt& stmt) const {
    if (!divides(stmt)) return 1;
    if (!stmt->var) return count(stmt->children);
    const bool is_known = stmt->end.vars().empty();
    return (is_known ? max(stmt->end, 0) : stmt->var.extent()) * count(stmt->children);
  }

  // The part that has that `number`, as `finish` rewrites it.
  Stmt select(const Stmt& stmt, const Index& number, const Finisher& finish) const {
    if (!divides(stmt)) return finish(stmt);
    if (stmt->kind == StmtKind::Block) return select_among(stmt->children, number, finish);
    if (stmt->kind == StmtKind::Guard)
      return guard(stmt->conditions, select(stmt->body(), number, finish));
    const Index each = count(stmt->body());
    const Var within(name_, each.range().max);
    const Stmt body = each.is_constant() ? select(stmt->body(), floor_mod(number, each), finish)
                                         : let(within, floor_mod(number, each),
                                               select(stmt->body(), within, finish));
    return let(stmt->var, floor_div(number, each),
               stmt->end.vars().empty() ? body : guard({below(stmt->var, stmt->end)}, body));
  }

 private:
  Index count(std::span<const Stmt> parts) const {
    Index total;
    for (const Stmt& part : parts) total = total + count(part);
    return total;
  }

  // Bisects, since a concatenation may have thousands of pieces.
  Stmt select_among(std::span<const Stmt> parts, const Index& number,
                    const Finisher& finish) const {
    if (parts.size() == 1) return select(parts[0], number, finish);
    std::vector<Stmt> halves;
    Index first;
    for (const std::span<const Stmt> half :
         {parts.first(parts.size() / 2), parts.subspan(parts.size() / 2)}) {
      const Index length = count(half);
      const Var within(name_, length.range().max);
      halves.push_back(guard({number - first, below(number, first + length)},
                             let(within, number - first, select_among(half, within, finish))));
      first = first + length;
    }
    return block(halves);
  }

  LoopKind kind_;
  const char* name_;
};

constexpr Numbering kTasks(LoopKind::Parallel, "task");
constexpr Numbering kWaves(LoopKind::Wave, "wave");

// A wave with fewer tasks than the kernel has spreads them evenly among those.
Stmt select_task(const Stmt& wave, const Var& task) {
  const Index count = kTasks.count(wave);
  const Var own("task", count.range().max);
  if (count == task.extent()) return kTasks.select(wave, task, std::identity());
  const auto first_of = [&](const Index& each) { return -floor_div(each * -count, task.extent()); };
  return loop(own, first_of(task), first_of(Index(task) + 1), LoopKind::Serial,
              kTasks.select(wave, own, std::identity()));
}

}  // namespace

Stmt join_independent(std::vector<Stmt> nests) {
  if (std::ranges::any_of(nests, uses_threads)) {
    for (Stmt& nest : nests) nest = loop(Var("nest", 1), LoopKind::Parallel, nest);
  }
  return block(nests);
}

Stmt join_in_turn(const std::vector<Stmt>& parts) {
  if (parts.size() == 1 || std::ranges::none_of(parts, uses_threads)) return block(parts);
  std::vector<Stmt> waves;
  for (auto first = parts.begin(), end = first; first != parts.end(); first = end) {
    end = uses_threads(*first) ? first + 1 : std::find_if(first, parts.end(), uses_threads);
    waves.push_back(loop(Var("turn", 1), LoopKind::Wave, block({first, end})));
  }
  return block(waves);
}

bool uses_threads(const Stmt& stmt) {
  return stmt->loop == LoopKind::Parallel || std::ranges::any_of(stmt->children, uses_threads);
}

Kernel distribute_tasks(Kernel kernel) {
  if (const Stmt load = kernel.body; load->var && load->var.size() != nullptr) {
    kernel.body = load->body();
    kernel = distribute_tasks(std::move(kernel));
    kernel.body = rebuild(load, {kernel.body});
    return kernel;
  }
  int64_t tasks = 1;
  kernel.wave = Var("wave", kWaves.count(kernel.body).constant());
  kWaves.select(kernel.body, kernel.wave, [&](const Stmt& wave) {
    const Index count = kTasks.count(wave);
    tasks = std::max(tasks,
                     std::min(count.range().max, count.is_constant() ? INT64_MAX : kTasksForSizes));
    return wave;
  });
  kernel.task = Var("task", tasks);
  kernel.body = kWaves.select(kernel.body, kernel.wave,
                              [&](const Stmt& wave) { return select_task(wave, kernel.task); });
  return kernel;
}

}  // namespace plait
