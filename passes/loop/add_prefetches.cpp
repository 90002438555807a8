// Has each register tile fetch, a little in every step, what the tiles after it will need.
//
//   for j in 0..8 { for i in 0..4 { for k in 0..64 { .. w[4096*j + 64*k + lane] .. } } }
//   =>  .. for k in 0..64 { prefetch w[4096*j + 4096 + 1024*i + 16*k]; .. }
//
// At batch 1 weights come from memory, once. Left to the hardware, the first tile of each panel
// would wait for all of it while the memory idles during the others. An operand or a result that is
// too large for the cache is fetched too, since a tile's rows are too short a run to be noticed.
#include <algorithm>

#include "plait/ir/rewrite.h"
#include "plait/passes/loops.h"

namespace plait {
namespace {

// Among more tiles than this the wait is lost, and a hint in every step would cost more.
constexpr int64_t kMaxSharers = 64;
constexpr int64_t kMinPanelBytes = 1024;
constexpr int64_t kMinSteps = 8;
constexpr int64_t kSquaresAhead = 2;
// The hardware does not follow a jump, and takes a few lines to notice the run after it.
constexpr int64_t kMaxShortRun = 16;
constexpr int64_t kRunsAhead = 4;

bool is_in_tile(const Stmt& stmt) {
  return stmt->loop == LoopKind::Unrolled || stmt->loop == LoopKind::Vector ||
         stmt->loop == LoopKind::Dot;
}

// The loads of `body`, if it is one step of a tile's sum of products.
std::vector<Expr> loads_of_step(const Stmt& body) {
  std::vector<Expr> loads;
  bool is_step = true;
  visit(body, [&](const Stmt& stmt) {
    is_step &= stmt->kind != StmtKind::For || is_in_tile(stmt);
    if (stmt->kind != StmtKind::Store) return;
    is_step &= stmt->combine && is_apply(stmt->value, Op::Mul) && loads.empty();
    if (is_step) loads = find_all(stmt->value, ExprKind::Load);
  });
  return is_step ? loads : std::vector<Expr>();
}

class Prefetcher {
 public:
  explicit Prefetcher(const Machine& machine) : machine_(machine) {}

  Stmt with_hints(const Stmt& stmt) {
    if (stmt->kind == StmtKind::For && is_in_tile(stmt)) return stmt;
    const bool is_loop = stmt->kind == StmtKind::For && stmt->var.extent() > 1;
    if (is_loop) loops_.push_back(stmt->var);
    if (stmt->kind == StmtKind::Allocate) tile_depth_ = loops_.size();
    std::vector<Stmt> children;
    for (const Stmt& child : stmt->children) {
      std::vector<Stmt> parts;
      for (const Expr& load : is_loop ? loads_of_step(child) : std::vector<Expr>()) {
        if (load->indices[0].is_affine()) parts.push_back(hints_for(load));
      }
      if (is_loop) parts.push_back(hints_for_short_run(child));
      parts.push_back(with_hints(child));
      children.push_back(block(parts));
    }
    if (is_loop) loops_.pop_back();
    if (stmt->kind == StmtKind::Allocate) children[0] = with_tile_hints(children[0]);
    return rebuild(stmt, children);
  }

 private:
  bool leaves_cache(const Buffer& buffer) const {
    return buffer->space != Space::Local && buffer->bytes() > machine_.l2_bytes / 2;
  }

  Stmt hints_for(const Expr& load) const {
    const Index& offset = load->indices[0];
    const auto moves = [&](const Var& var) { return offset.depends_on(var); };
    const bool is_weights = load->buffer->space == Space::Constant;
    const std::span<const Var> all = loops_;
    const std::span<const Var> tiles = all.first(std::min(tile_depth_, all.size()));
    // A panel is what is read while the loops from `depth` on run.
    const size_t depth = is_weights
                             ? std::ranges::find_if_not(all, moves) - all.begin()
                             : tiles.rend() - std::find_if(tiles.rbegin(), tiles.rend(), moves);
    const std::span<const Var> sweep = all.subspan(depth);
    if (sweep.empty() || !moves(all.back()) || all.back().extent() < kMinSteps ||
        (!is_weights && (depth == 0 || !leaves_cache(load->buffer)))) {
      return block({});
    }

    VarSet varying = offset.vars();
    std::erase_if(varying, [&](const Var& var) { return contains(all.first(depth), var); });
    const Span panel = span_of(offset, varying);
    int64_t sharers = 1;
    for (const Var& var : sweep) sharers *= moves(var) ? 1 : var.extent();
    const int64_t bytes = panel.extent * byte_size(load->dtype);
    const bool is_dense = panel.extent <= 2 * element_count(extents_of(varying));
    // A larger panel would push the one that is in use out of the cache.
    if (!is_dense || sharers > kMaxSharers || bytes < kMinPanelBytes ||
        bytes > machine_.l2_bytes * 5 / 8) {
      return block({});
    }

    const Shape shape = extents_of(sweep);
    const int64_t share = ceil_div(panel.extent, element_count(shape));
    const int64_t ahead = is_weights ? panel.extent : offset.stride(all[depth - 1]).value_or(0);
    const Index first = panel.min + ahead + flatten(as_indices(sweep), shape) * share;
    std::vector<Stmt> hints;
    for (int64_t i = 0; i < share; i += kAlignment / byte_size(load->dtype)) {
      hints.push_back(prefetch(load->buffer, first + i));
    }
    return block(hints);
  }

  // The loops of `tile` around a hint for each vector that it moves, with `ahead` substituted.
  Stmt hints_for_vectors(const Stmt& tile, const Substitution& ahead) const {
    return rewrite(tile, [&](const Stmt& stmt) {
      if (stmt->loop != LoopKind::Vector) return stmt;
      std::vector<Stmt> lines;
      std::vector<Buffer> seen;
      visit_accesses(stmt, [&](const Address& address, bool) {
        const auto& [buffer, offset] = address;
        if (!leaves_cache(buffer) || offset.is_checked() || offset.stride(stmt->var) != 1 ||
            std::ranges::count(seen, buffer) > 0) {
          return;
        }
        seen.push_back(buffer);
        lines.push_back(prefetch(buffer, substitute(substitute(offset, {{stmt->var, 0}}), ahead)));
      });
      return block(lines);
    });
  }

  Stmt hints_for_short_run(const Stmt& vector) const {
    if (vector->loop != LoopKind::Vector || vector->body()->kind != StmtKind::Store ||
        vector->body()->combine || loops_.size() < 2 || loops_.back().extent() > kMaxShortRun) {
      return block({});
    }
    const Var& runs = loops_[loops_.size() - 2];
    return hints_for_vectors(vector, {{runs, Index(runs) + kRunsAhead}});
  }

  // A tile starts its sums, adds to them in a loop, and finishes them. Or, with no loop to hide the
  // wait behind, it loads a square and stores it.
  Stmt with_tile_hints(const Stmt& tile) const {
    const std::vector<Stmt>& parts = tile->children;
    if (tile->kind != StmtKind::Block || !is_in_tile(parts.back()) || loops_.empty()) return tile;
    Stmt hints = block({});
    if (parts.size() == 2 && is_in_tile(parts[0])) {
      const Var& along = loops_[loops_.size() - std::min<size_t>(loops_.size(), 2)];
      hints = hints_for_vectors(tile, {{along, Index(along) + kSquaresAhead}});
    } else if (parts.size() == 3 && parts[1]->kind == StmtKind::For && !is_in_tile(parts[1]) &&
               parts[1]->var.extent() >= kMinSteps) {
      hints = hints_for_vectors(parts[2], {});
    }
    bool has_stores = false;
    visit(hints, [&](const Stmt& stmt) { has_stores |= stmt->kind == StmtKind::Store; });
    return has_stores ? tile : block({hints, tile});
  }

  const Machine& machine_;
  std::vector<Var> loops_;  // Outermost first.
  size_t tile_depth_ = 0;   // How many of them are outside the accumulators.
};

}  // namespace

Stmt add_prefetches(const Stmt& stmt, const Machine& machine) {
  return Prefetcher(machine).with_hints(stmt);
}

}  // namespace plait
