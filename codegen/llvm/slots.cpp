#include "slots.h"

#include <algorithm>
#include <map>

#include "plait/ir/rewrite.h"

namespace plait::codegen {
namespace {

struct Column {
  int64_t first, stride, extent;

  /// Whether its elements are at one position in the first slots, each of which is a row.
  bool crosses(const std::vector<Slot>& slots) const {
    if (first < 0 || first >= stride || extent > std::ssize(slots)) return false;
    for (int64_t row = 0; row < std::ssize(slots); ++row) {
      if (slots[row].first != row * stride || slots[row].extent != slots[0].extent) return false;
    }
    return first < slots[0].extent && slots[0].extent > 1;
  }
};

/// Collects the elements that each access to one buffer covers.
struct AccessSurvey {
  Buffer buffer;
  std::map<int64_t, int> widest;  // By first element.
  std::vector<Column> columns;
  bool is_static = true;

  void add(const Buffer& accessed, const Index& offset, const Var& lane, bool is_load) {
    if (accessed != buffer) return;
    const bool spans_lanes = lane && offset.terms().size() == 1 && offset.stride(lane) == 1;
    // A column of a square of vectors covers no slot of its own.
    if (is_load && lane && offset.terms().size() == 1 && offset.stride(lane) > 1) {
      columns.push_back({offset.constant(), offset.stride(lane).value_or(0), lane.extent()});
      return;
    }
    is_static = is_static && (spans_lanes || offset.is_constant());
    int& extent = widest[offset.constant()];
    extent = std::max(extent, spans_lanes ? static_cast<int>(lane.extent()) : 1);
  }

  void scan(const Stmt& stmt, Var lane) {
    if (!is_static) return;
    const ExprVisitor add_load = [&](const Expr& expr) {
      if (expr->kind == ExprKind::Load) add(expr->buffer, expr->indices.front(), lane, true);
    };
    auto scan_index = [&](const Index& index) {
      if (index.is_checked()) visit(index, add_load);
    };
    for (const Index* index : {&stmt->begin, &stmt->end, &stmt->index}) scan_index(*index);
    std::ranges::for_each(stmt->conditions, scan_index);
    if (stmt->kind == StmtKind::Store) {
      add(stmt->buffer, stmt->index, lane, false);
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
  const auto fits = [&](const Column& column) { return column.crosses(slots); };
  return std::ranges::all_of(survey.columns, fits) ? std::optional(slots) : std::nullopt;
}

}  // namespace plait::codegen
