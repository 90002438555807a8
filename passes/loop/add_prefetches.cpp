// Has each register tile fetch, a little in every step, what the tiles after it will need.
//
//   for j in 0..8 { for i in 0..4 { for k in 0..64 { .. w[4096*j + 64*k + lane] .. } } }
//   =>  .. for k in 0..64 { prefetch w[4096*j + 4096 + 1024*i + 16*k]; .. }
//
// At batch 1 weights come from memory, once. Left to the hardware, the first tile of each panel
// would wait for all of it while the memory idles during the others. A tensor that is too large for
// the cache is fetched too where it is walked in runs too short for the hardware to notice, or
// gathered from a band of rows at once.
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

// The constant that `body` loads, if it is one step of a tile's sum of products.
Expr weights_of_step(const Stmt& body) {
  Expr weights;
  bool is_step = true;
  visit(body, [&](const Stmt& stmt) {
    is_step &= stmt->kind != StmtKind::For || is_in_tile(stmt);
    if (stmt->kind != StmtKind::Store) return;
    is_step &= stmt->combine && is_apply(stmt->value, Op::Mul);
    for (const Expr& load : find_all(stmt->value, ExprKind::Load)) {
      if (load->buffer->space == Space::Constant) weights = load;
    }
  });
  return is_step && weights && weights->indices[0].is_affine() ? weights : Expr();
}

class Prefetcher {
 public:
  explicit Prefetcher(const Machine& machine) : machine_(machine) {}

  Stmt with_hints(const Stmt& stmt) {
    if (stmt->kind == StmtKind::For && is_in_tile(stmt)) return stmt;
    const bool is_loop = stmt->kind == StmtKind::For && stmt->var.extent() > 1;
    if (is_loop) loops_.push_back(stmt->var);
    std::vector<Stmt> children;
    for (const Stmt& child : stmt->children) {
      const Expr weights = is_loop ? weights_of_step(child) : Expr();
      Stmt hints = weights ? hints_for_panel(weights) : block({});
      if (is_loop && !weights) hints = block({hints_for_short_run(child), hints_for_band(child)});
      children.push_back(block({hints, with_hints(child)}));
    }
    if (is_loop) loops_.pop_back();
    if (stmt->kind == StmtKind::Allocate) children[0] = with_square_hints(children[0]);
    return rebuild(stmt, children);
  }

 private:
  bool leaves_cache(const Buffer& buffer) const {
    return buffer->space != Space::Local && buffer->bytes() > machine_.l2_bytes / 2;
  }

  Stmt hints_for_panel(const Expr& weights) const {
    const Index& offset = weights->indices[0];
    const auto moves = [&](const Var& var) { return offset.depends_on(var); };
    // A panel is what is read while the outermost loop that shares it runs.
    const auto sharing = std::ranges::find_if_not(loops_, moves);
    const std::span<const Var> outside(loops_.begin(), sharing);
    const std::span<const Var> sweep(sharing, loops_.end());
    if (sweep.empty() || !moves(loops_.back()) || loops_.back().extent() < kMinSteps)
      return block({});

    VarSet varying = offset.vars();
    std::erase_if(varying, [&](const Var& var) { return contains(outside, var); });
    const Span panel = span_of(offset, varying);
    int64_t sharers = 1;
    for (const Var& var : sweep) sharers *= moves(var) ? 1 : var.extent();
    const int64_t bytes = panel.extent * byte_size(weights->dtype);
    const bool is_dense = panel.extent <= 2 * element_count(extents_of(varying));
    // A larger panel would push the one that is in use out of the cache. After the only one come
    // the next kernel's weights, which may not be needed so soon.
    const int64_t room = machine_.l2_bytes * (outside.empty() ? 2 : 5) / 8;
    if (!is_dense || sharers > kMaxSharers || bytes < kMinPanelBytes || bytes > room)
      return block({});

    const Shape shape = extents_of(sweep);
    const int64_t share = ceil_div(panel.extent, element_count(shape));
    const Index first = panel.min + panel.extent + flatten(as_indices(sweep), shape) * share;
    std::vector<Stmt> hints;
    for (int64_t i = 0; i < share; i += kAlignment / byte_size(weights->dtype)) {
      hints.push_back(prefetch(weights->buffer, first + i));
    }
    return block(hints);
  }

  // The loops of `tile` around a hint for each vector that it moves, with `ahead` substituted.
  Stmt hints_for_vectors(const Stmt& tile, const Substitution& ahead) const {
    if (tile->loop != LoopKind::Vector) {
      std::vector<Stmt> children;
      children.reserve(tile->children.size());
      for (const Stmt& child : tile->children) children.push_back(hints_for_vectors(child, ahead));
      return children.empty() ? block({}) : rebuild(tile, children);
    }
    std::vector<Stmt> lines;
    std::vector<Buffer> seen;
    visit_accesses(tile, [&](const Address& address, bool) {
      const auto& [buffer, offset] = address;
      if (!leaves_cache(buffer) || offset.is_checked() || offset.stride(tile->var) != 1 ||
          std::ranges::count(seen, buffer) > 0) {
        return;
      }
      seen.push_back(buffer);
      lines.push_back(prefetch(buffer, substitute(substitute(offset, {{tile->var, 0}}), ahead)));
    });
    return block(lines);
  }

  Stmt hints_for_short_run(const Stmt& vector) const {
    if (vector->loop != LoopKind::Vector || vector->body()->kind != StmtKind::Store ||
        vector->body()->combine || loops_.size() < 2 || loops_.back().extent() > kMaxShortRun) {
      return block({});
    }
    const Var& runs = loops_[loops_.size() - 2];
    return hints_for_vectors(vector, {{runs, Index(runs) + kRunsAhead}});
  }

  // schedule_pixels ends in loops over bands, vectors of columns and a band's rows. Each vector
  // asks for its bytes in the next band.
  Stmt hints_for_band(Stmt tile) const {
    VarSet spread;
    for (; tile->kind == StmtKind::Guard || is_in_tile(tile); tile = Stmt(tile->body())) {
      if (tile->var) spread.push_back(tile->var);
    }
    if (tile->kind != StmtKind::Store || tile->combine || spread.empty() || loops_.size() < 3) {
      return block({});
    }
    const Var& band = loops_[loops_.size() - 3];
    std::vector<Index> starts;
    std::vector<Stmt> hints;
    for (const Expr& load : find_all(tile->value, ExprKind::Load)) {
      const Index& offset = load->indices[0];
      if (byte_size(load->dtype) > 1 || !leaves_cache(load->buffer) || offset.is_checked() ||
          offset.stride(spread.back()) || !offset.depends_on(band)) {
        continue;
      }
      const Span run = span_of(offset, spread);
      const auto is_near = [&](const Index& start) {
        return (start - run.min).is_constant() &&
               std::abs((start - run.min).constant()) < kAlignment;
      };
      if (run.extent > kMaxShortRun * kAlignment || std::ranges::any_of(starts, is_near)) continue;
      starts.push_back(run.min);
      const Index ahead = substitute(run.min, {{band, Index(band) + 1}});
      for (int64_t i = 0; i < run.extent; i += kAlignment)
        hints.push_back(prefetch(load->buffer, ahead + i));
    }
    return block(hints);
  }

  // A transposition loads a square and stores it.
  Stmt with_square_hints(const Stmt& tile) const {
    const std::vector<Stmt>& parts = tile->children;
    if (parts.size() != 2 || !std::ranges::all_of(parts, is_in_tile) || loops_.empty()) return tile;
    const Var& along = loops_[loops_.size() - std::min<size_t>(loops_.size(), 2)];
    return block({hints_for_vectors(tile, {{along, Index(along) + kSquaresAhead}}), tile});
  }

  const Machine& machine_;
  std::vector<Var> loops_;  // Outermost first.
};

}  // namespace

Stmt add_prefetches(const Stmt& stmt, const Machine& machine) {
  return Prefetcher(machine).with_hints(stmt);
}

}  // namespace plait
