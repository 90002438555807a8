// Cuts a loop where a condition inside it changes, so that the long middle runs with no test.
//
//   for i in 0..8 { for k in 0..3 unrolled { if i + k >= 1 { .. } } }
//   =>  for k in 0..3 unrolled { if k >= 1 { .. } }
//       for i in 1..8 { for k in 0..3 unrolled { .. } }
//
// What is left depends only on unrolled and vector loops, and so becomes constant. A guard on
// ordinary loops alone needs no second copy of the code, and is left to clip_loops.
#include <algorithm>
#include <set>

#include "analysis/access.h"
#include "analysis/decompose.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/loops.h"

namespace plait {
namespace {

// No statement is copied more often than this, whatever the loops around it would like.
constexpr int64_t kMaxCopies = 128;
// A longer body, such as an unrolled transform, takes more to compile than its tests take to run.
constexpr size_t kMaxCopiedStores = 64;
// An edge of more iterations than this stays a loop, with its test.
constexpr int64_t kMaxPeeled = 3;

// What a loop's body computes and tests.
struct Contents {
  std::vector<Expr> exprs;
  Conditions conditions;
};

// A fallback is copied only to spare its vectors a mask.
Contents contents_of(const Stmt& body) {
  bool is_rare = false;
  Contents contents;
  VarSet spread;  // The variables of vector and unrolled loops.
  visit(body, [&](const Stmt& stmt) {
    is_rare |= is_fallback(stmt->conditions);
    if (stmt->loop == LoopKind::Vector || (stmt->loop == LoopKind::Unrolled && !is_rare))
      spread.push_back(stmt->var);
    for (const Index& condition : stmt->conditions) {
      const auto is_tested = [&](const Var& var) { return condition.depends_on(var); };
      if (std::ranges::any_of(spread, is_tested)) contents.conditions.push_back(condition);
    }
    if (stmt->kind != StmtKind::Store || is_rare) return;
    contents.exprs.insert(contents.exprs.end(), {stmt->value, index_value(stmt->index)});
    for (const Expr& choice : find_all(stmt->value, ExprKind::If)) {
      contents.conditions.insert(contents.conditions.end(), choice->indices.begin(),
                                 choice->indices.end());
    }
  });
  return contents;
}

// The first iteration of each part, and the loop's extent.
std::set<int64_t> find_boundaries(const Var& var, const Conditions& conditions) {
  std::set<int64_t> boundaries{0, var.extent()};
  for (const Index& condition : conditions) {
    const int64_t stride = condition.stride(var).value_or(0);
    if (stride == 0 || condition.has_sizes()) continue;
    // Between these two, the answer depends on the other variables.
    const Interval rest = (condition - Index(var) * stride).range();
    const int64_t one = std::clamp<int64_t>(crossing(stride, rest.min), 0, var.extent());
    const int64_t other = std::clamp<int64_t>(crossing(stride, rest.max), 0, var.extent());
    boundaries.insert({one, other});
    if (std::abs(one - other) > kMaxPeeled) continue;
    for (int64_t i = std::min(one, other); i < std::max(one, other); ++i) boundaries.insert(i);
  }
  return boundaries;
}

Stmt partition(const Stmt& stmt, int64_t copies);

Stmt partition_children(const Stmt& stmt, int64_t copies) {
  std::vector<Stmt> children;
  children.reserve(stmt->children.size());
  for (const Stmt& child : stmt->children) children.push_back(partition(child, copies));
  return rebuild(stmt, children);
}

// Conditions and divisions on this variable alone, as views bring.
std::optional<Stmt> split_at_pieces(const Stmt& whole, const Contents& contents, int64_t copies) {
  if (whole->loop == LoopKind::Ordered || whole->loop == LoopKind::Wave || whole->end.has_sizes())
    return std::nullopt;
  const std::vector<Piece> pieces = decompose({whole->var}, contents.exprs, kMaxCopies / copies);
  if (pieces.size() == 1 && pieces[0].vars.size() <= 1) return std::nullopt;
  std::vector<Stmt> parts;
  for (const Piece& piece : pieces) {
    Stmt part = substitute(whole->body(), {{whole->var, piece.point[0]}});
    if (piece.vars.empty()) part = loop(Var(whole->var.name(), 1), whole->loop, part);
    for (size_t i = piece.vars.size(); i-- > 0;) part = loop(piece.vars[i], whole->loop, part);
    parts.push_back(partition(part, copies * std::ssize(pieces)));
  }
  return block(parts);
}

// A tensor of a sliding chain has its own edges, at other steps than its neighbours'.
Stmt partition_let(const Stmt& stmt, int64_t copies) {
  const Contents contents = contents_of(stmt->body());
  const std::set<int64_t> boundaries = find_boundaries(stmt->var, contents.conditions);
  const int64_t count = std::ssize(boundaries) - 1;
  if (count == 1 || copies * count > kMaxCopies || contents.exprs.size() > 2 * kMaxCopiedStores)
    return partition_children(stmt, copies);
  std::vector<Stmt> parts;
  for (auto first = boundaries.begin(); *first < stmt->var.extent(); ++first) {
    const int64_t end = *std::next(first);
    const auto [var, value] = progression(stmt->var, *first, end - *first);
    const Stmt body = partition(substitute(stmt->body(), {{stmt->var, value}}), copies * count);
    parts.push_back(guard({stmt->index - *first, below(stmt->index, end)},
                          let(var, stmt->index - *first, body)));
  }
  return block(parts);
}

Stmt partition(const Stmt& stmt, int64_t copies) {
  if (is_fallback(stmt->conditions)) return stmt;
  if (stmt->kind == StmtKind::Let) return partition_let(stmt, copies);
  if (stmt->kind != StmtKind::For || stmt->loop == LoopKind::Vector ||
      stmt->loop == LoopKind::Unrolled || stmt->loop == LoopKind::Dot || stmt->var.extent() == 1 ||
      stmt->begin != 0 || (stmt->end != stmt->var.extent() && !stmt->end.has_sizes())) {
    return partition_children(stmt, copies);
  }
  const Contents contents = contents_of(stmt->body());
  if (contents.exprs.size() > 2 * kMaxCopiedStores) return partition_children(stmt, copies);
  if (std::optional<Stmt> split = split_at_pieces(stmt, contents, copies)) return *split;

  const std::set<int64_t> boundaries = find_boundaries(stmt->var, contents.conditions);
  const int64_t count = std::ssize(boundaries) - 1;
  if (count == 1 || copies * count > kMaxCopies) return partition_children(stmt, copies);
  std::vector<Stmt> parts;
  for (auto first = boundaries.begin(); *first < stmt->var.extent(); ++first) {
    const auto [var, value] = progression(stmt->var, *first, *std::next(first) - *first);
    const Stmt body = substitute(stmt->body(), {{stmt->var, value}});
    const Index end = min(stmt->end - *first, var.extent());
    parts.push_back(loop(var, 0, end, stmt->loop, partition(body, copies * count)));
  }
  return block(parts);
}

}  // namespace

Stmt partition_loops(const Stmt& stmt) { return partition(stmt, 1); }

}  // namespace plait
