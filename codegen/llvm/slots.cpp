#include "slots.h"

#include <algorithm>
#include <map>

#include "plait/ir/rewrite.h"

namespace plait::codegen {
namespace {

/// Collects the elements that each access to one buffer covers.
struct AccessSurvey {
  Buffer buffer;
  std::map<int64_t, int> widest;  // By first element.
  bool is_static = true;

  void add(const Buffer& accessed, const Index& offset, const Var& lane) {
    if (accessed != buffer) return;
    const bool spans_lanes = lane && offset.terms().size() == 1 && offset.stride(lane) == 1;
    is_static = is_static && (spans_lanes || offset.is_constant());
    int& extent = widest[offset.constant()];
    extent = std::max(extent, spans_lanes ? static_cast<int>(lane.extent()) : 1);
  }

  void scan(const Stmt& stmt, Var lane) {
    if (!is_static) return;
    const ExprVisitor add_load = [&](const Expr& expr) {
      if (expr->kind == ExprKind::Load) add(expr->buffer, expr->indices.front(), lane);
    };
    auto scan_index = [&](const Index& index) {
      if (index.is_checked()) visit(index, add_load);
    };
    for (const Index* index : {&stmt->begin, &stmt->end, &stmt->index}) scan_index(*index);
    std::ranges::for_each(stmt->conditions, scan_index);
    if (stmt->kind == StmtKind::Store) {
      add(stmt->buffer, stmt->index, lane);
      visit(stmt->value, add_load);
    }
    if (stmt->kind == StmtKind::For && stmt->loop == LoopKind::Vector) lane = stmt->var;
    for (const Stmt& child : stmt->children) scan(child, lane);
  }
};

}  // namespace

std::optional<std::vector<Slot>> find_slots(const Stmt& allocation) {
  AccessSurvey survey{.buffer = allocation->buffer};
  survey.scan(allocation->body(), Var());
  if (!survey.is_static) return std::nullopt;

  std::vector<Slot> slots;
  for (const auto& [first, extent] : survey.widest) {
    const int64_t end = slots.empty() ? first : slots.back().first + slots.back().extent;
    if (first >= end) {
      slots.push_back({first, extent});
    } else if (first + extent > end) {
      return std::nullopt;
    }
  }
  return slots;
}

}  // namespace plait::codegen
