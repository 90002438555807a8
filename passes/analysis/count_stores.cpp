#include "analysis/count_stores.h"

#include <algorithm>

#include "plait/ir/rewrite.h"
#include "plait/ir/sizes.h"

namespace plait {
namespace {

struct Walker {
  const std::function<void(const Stmt&, int64_t)>& add;
  Substitution known;

  Interval range_of(const Index& index) const { return substitute(index, known).range(); }

  void walk_with(const Var& var, const Index& value, const Stmt& body, int64_t times) {
    known.emplace_back(var, value);
    walk(body, times);
    known.pop_back();
  }

  // Whether the points of `var` differ in what they run, once `stands_for` is in its place.
  bool steers(const Stmt& body, const Var& var, const Index& stands_for) const {
    const auto depends = [&](const Index& index) { return index.depends_on(var); };
    const auto is_open = [&](const Index& condition) {
      if (!depends(condition)) return false;
      const Index usual = as_usual(substitute(condition, {{var, stands_for}}));
      return range_of(usual).min < 0 && range_of(usual).max >= 0;
    };
    bool found = false;
    visit(body, [&](const Stmt& stmt) {
      found = found || depends(stmt->begin) || depends(stmt->end) ||
              std::ranges::any_of(stmt->conditions, is_open) ||
              (stmt->kind == StmtKind::Let && depends(stmt->index));
    });
    return found;
  }

  // Halves the loop until all the iterations of a part are alike.
  void walk_part(const Stmt& loop, int64_t begin, int64_t count, int64_t times) {
    const Index part = Index(Var("part", count)) + begin;
    if (count == 1 || !steers(loop->body(), loop->var, part))
      return walk_with(loop->var, part, loop->body(), times * count);
    walk_part(loop, begin, count / 2, times);
    walk_part(loop, begin + (count / 2), count - (count / 2), times);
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
      if (begin < end) walk_part(stmt, begin, end - begin, times);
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
