// Fetches the next panel of weights while the tiles that share this one run.
//
//   for j in 0..8 { for i in 0..4 { for k in 0..64 { .. w[4096*j + 64*k + lane] .. } } }
//   =>  .. for k in 0..64 { prefetch w[4096*j + 4096 + 1024*i + 16*k]; .. }
//
// At batch 1 weights come from memory, once. Left to the hardware, the first tile of each panel
// would wait for all of it while the memory idles during the others.
#include <algorithm>

#include "plait/ir/rewrite.h"
#include "plait/passes/loops.h"

namespace plait {
namespace {

// Among more tiles than this the wait is lost, and a hint in every step would cost more.
constexpr int64_t kMaxSharers = 200;
constexpr int64_t kMinPanelBytes = 1024;
// A larger panel would push the one that is in use out of the cache.
constexpr int64_t kMaxPanelBytes = int64_t{640} << 10;

bool is_in_tile(const Stmt& stmt) {
  return stmt->loop == LoopKind::Unrolled || stmt->loop == LoopKind::Vector ||
         stmt->loop == LoopKind::Dot;
}

// The constant that one step of a reduction reads, if `body` is such a step.
Expr weights_of_step(const Stmt& body) {
  Expr weights;
  bool is_step = true;
  visit(body, [&](const Stmt& stmt) {
    is_step &= stmt->kind != StmtKind::For || is_in_tile(stmt);
    if (stmt->kind != StmtKind::Store) return;
    is_step &= stmt->combine.has_value();
    for (const Expr& load : find_all(stmt->value, ExprKind::Load)) {
      if (load->buffer->space == Space::Constant) weights = load;
    }
  });
  return is_step && weights && weights->indices[0].is_affine() ? weights : Expr();
}

// `loops` are those around the step, outermost first.
Stmt hints_for(const Expr& weights, std::span<const Var> loops) {
  const Index& offset = weights->indices[0];
  const auto moves = [&](const Var& var) { return offset.depends_on(var); };
  const auto inside = std::ranges::find_if_not(loops, moves);
  const std::span<const Var> sweep(inside, loops.end());
  if (sweep.empty() || !moves(loops.back())) return block({});

  VarSet varying = offset.vars();
  std::erase_if(varying, [&](const Var& var) { return contains({loops.begin(), inside}, var); });
  const Span panel = span_of(offset, varying);
  int64_t sharers = 1;
  for (const Var& var : sweep) sharers *= moves(var) ? 1 : var.extent();
  const int64_t bytes = panel.extent * byte_size(weights->dtype);
  if (sharers > kMaxSharers || bytes < kMinPanelBytes || bytes > kMaxPanelBytes) return block({});

  const Shape shape = extents_of(sweep);
  const int64_t share = ceil_div(panel.extent, element_count(shape));
  const Index first = panel.min + panel.extent + flatten(as_indices(sweep), shape) * share;
  std::vector<Stmt> hints;
  for (int64_t i = 0; i < share; i += kAlignment / byte_size(weights->dtype)) {
    hints.push_back(prefetch(weights->buffer, first + i));
  }
  return block(hints);
}

Stmt with_hints(const Stmt& stmt, std::vector<Var>& loops) {
  if (stmt->kind == StmtKind::For && is_in_tile(stmt)) return stmt;
  const bool is_loop = stmt->kind == StmtKind::For && stmt->var.extent() > 1;
  if (is_loop) loops.push_back(stmt->var);
  std::vector<Stmt> children;
  for (const Stmt& child : stmt->children) {
    const Expr weights = is_loop ? weights_of_step(child) : Expr();
    children.push_back(weights ? block({hints_for(weights, loops), child})
                               : with_hints(child, loops));
  }
  if (is_loop) loops.pop_back();
  return rebuild(stmt, children);
}

}  // namespace

Stmt prefetch_weights(const Stmt& stmt) {
  std::vector<Var> loops;
  return with_hints(stmt, loops);
}

}  // namespace plait
