#include "analysis/count_stores.h"

#include <algorithm>

#include "plait/ir/rewrite.h"

namespace plait {
namespace {

bool steers(const Stmt& body, const Var& var) {
  bool found = false;
  visit(body, [&](const Stmt& stmt) {
    const auto depends = [&](const Index& index) { return index.depends_on(var); };
    found |= depends(stmt->begin) || depends(stmt->end) ||
             std::ranges::any_of(stmt->conditions, depends) ||
             (stmt->kind == StmtKind::Let && depends(stmt->index));
  });
  return found;
}

struct Walker {
  const std::function<void(const Stmt&, int64_t)>& add;
  Substitution known;

  Interval range_of(const Index& index) const { return substitute(index, known).range(); }

  void walk_with(const Var& var, const Index& value, const Stmt& body, int64_t times) {
    known.emplace_back(var, value);
    walk(body, times);
    known.pop_back();
  }

  void walk(const Stmt& stmt, int64_t times) {
    if (stmt->kind == StmtKind::Store) {
      add(stmt, times);
    } else if (stmt->kind == StmtKind::Let) {
      const SizeInfo* size = stmt->var.size();
      walk_with(stmt->var, size != nullptr ? size->usual : substitute(stmt->index, known),
                stmt->body(), times);
    } else if (stmt->kind == StmtKind::For) {
      const int64_t begin = range_of(stmt->begin).min;
      const int64_t end = range_of(stmt->end).max;
      if (!steers(stmt->body(), stmt->var))
        return walk(stmt->body(), times * std::max<int64_t>(end - begin, 0));
      for (int64_t i = begin; i < end; ++i) walk_with(stmt->var, i, stmt->body(), times);
    } else if (std::ranges::all_of(stmt->conditions,
                                   [&](const Index& c) { return range_of(c).max >= 0; })) {
      for (const Stmt& child : stmt->children) walk(child, times);
    }
  }
};

}  // namespace

void count_stores(const Kernel& kernel, const std::function<bool(const Stmt&)>& is_wanted,
                  const std::function<void(const Stmt&, int64_t)>& add) {
  const Stmt wanted = rewrite(kernel.body, [&](const Stmt& stmt) {
    const bool is_dropped = stmt->kind == StmtKind::Prefetch || stmt->kind == StmtKind::Invoke ||
                            (stmt->kind == StmtKind::Store && !is_wanted(stmt));
    return is_dropped ? block({}) : stmt;
  });
  Walker{add}.walk(loop(kernel.wave, LoopKind::Serial, loop(kernel.task, LoopKind::Serial, wanted)),
                   1);
}

}  // namespace plait
