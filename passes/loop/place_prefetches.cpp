// Takes the hints that a schedule asked for out of their tiles, and leaves one for each cache line.
//
// A hint for weights stands for the whole next panel, of which each step then fetches a little:
//
//   for j in 0..8 { for i in 0..4 { for k in 0..64 { .. prefetch w[4096*j + 64*k + lane] .. } } }
//   =>  .. for k in 0..64 { prefetch w[4096*j + 4096 + 1024*i + 16*k]; .. }
//
// At batch 1 weights come from memory, once. Left to the hardware, the first tile of each panel
// would wait for all of it while the memory idles during the others.
#include <algorithm>

#include <map>
#include "plait/ir/rewrite.h"
#include "plait/ir/sizes.h"
#include "plait/passes/loops.h"

namespace plait {
namespace {

// Among more tiles than this the wait is lost, and a hint in every step would cost more.
constexpr int64_t kMaxSharers = 64;
constexpr int64_t kFewSharers = 2;
constexpr int64_t kMinPanelBytes = 1024;
constexpr int64_t kMinSteps = 8;
constexpr int64_t kMaxShortLoop = 2;
// A token of a 4-bit decoder took 3.0 ms with this, 3.4 with half or four times as much, and 3.6
// with none.
constexpr int64_t kStreamAhead = 8192;
// A vector that is spread over more lines is left to the hardware.
constexpr int64_t kMaxLines = 16;

bool is_in_tile(const Stmt& stmt) {
  return stmt->loop == LoopKind::Unrolled || stmt->loop == LoopKind::Vector ||
         stmt->loop == LoopKind::Dot;
}

bool is_hint(const Stmt& stmt) { return stmt->kind == StmtKind::Prefetch; }

bool any_in(const Stmt& stmt, bool (*test)(const Stmt&)) {
  return test(stmt) || std::ranges::any_of(stmt->children,
                                           [&](const Stmt& child) { return any_in(child, test); });
}

// Whether all its loops are those of a register tile.
bool is_one_step(const Stmt& body) {
  return !any_in(body,
                 [](const Stmt& stmt) { return stmt->kind == StmtKind::For && !is_in_tile(stmt); });
}

// The same, but for short loops, such as that over the fields of a block of weights.
bool is_short_step(const Stmt& body) {
  return !any_in(body, [](const Stmt& stmt) {
    return stmt->kind == StmtKind::For && !is_in_tile(stmt) && stmt->var.extent() > kMaxShortLoop;
  });
}

Stmt without_hints(const Stmt& tile) {
  return rewrite(tile, [](const Stmt& stmt) { return is_hint(stmt) ? block({}) : stmt; });
}

// Adds the lines that the hints in `tile` reach, where `lanes` is the vector loop around it.
void find_lines(const Stmt& tile, const VarSet& lanes, std::vector<Stmt>& lines) {
  if (!is_hint(tile)) {
    for (const Stmt& child : tile->children)
      find_lines(child, tile->loop == LoopKind::Vector ? VarSet{tile->var} : lanes, lines);
    return;
  }
  const int64_t line = kAlignment / byte_size(tile->buffer->dtype);
  const Span run = span_of(tile->index, lanes);
  for (int64_t i = 0; i < run.extent && run.extent <= kMaxLines * line; i += line) {
    const auto is_near = [&](const Stmt& hint) {
      const Index distance = hint->index - run.min - i;
      return hint->buffer == tile->buffer && distance.is_constant() &&
             std::abs(distance.constant()) < line;
    };
    if (std::ranges::none_of(lines, is_near)) lines.push_back(prefetch(tile->buffer, run.min + i));
  }
}

Stmt hints_for_lines(const Stmt& tile) {
  const Stmt hints = rewrite(tile, [](const Stmt& stmt) {
    if (stmt->loop == LoopKind::Dot) return substitute(stmt->body(), {{stmt->var, 0}});
    const bool is_kept =
        is_hint(stmt) ? stmt->buffer->space != Space::Constant : !stmt->children.empty();
    return is_kept ? stmt : block({});
  });
  std::vector<Stmt> lines;
  find_lines(unroll_loops(hints), {}, lines);
  return block(lines);
}

class Prefetcher {
 public:
  explicit Prefetcher(const Machine& machine) : machine_(machine) {}

  Stmt place(const Stmt& stmt) {
    if (!any_in(stmt, is_hint)) return stmt;
    if (is_hint(stmt) || (is_in_tile(stmt) && is_one_step(stmt)))
      return block({hints_for_lines(stmt), without_hints(stmt)});
    const bool is_loop = stmt->kind == StmtKind::For && stmt->var.extent() > 1;
    if (is_loop) loops_.push_back(stmt->var);
    if (is_loop && stmt->end.has_sizes()) ends_[stmt->var] = stmt->end;
    std::vector<Stmt> children;
    for (const Stmt& child : stmt->children) {
      Stmt weights;
      if (is_loop && is_short_step(child)) {
        visit(child, [&](const Stmt& each) {
          if (is_hint(each) && each->buffer->space == Space::Constant) weights = each;
        });
      }
      Stmt hints = block({});
      if (weights)
        hints = is_one_step(child) ? hints_for_panel(weights) : hints_for_stream(weights);
      children.push_back(block({hints, place(child)}));
    }
    if (is_loop) loops_.pop_back();
    return rebuild(stmt, children);
  }

 private:
  // A step that reads a whole block of weights can afford a hint for each of its lines.
  Stmt hints_for_stream(const Stmt& weights) const {
    const Index& offset = weights->index;
    VarSet inner = offset.vars();
    std::erase_if(inner, [&](const Var& var) { return contains(loops_, var); });
    const int64_t stride = offset.stride(loops_.back()).value_or(0);
    const int64_t size = byte_size(weights->buffer->dtype);
    std::vector<Stmt> hints;
    for (int64_t i = 0; i < stride && stride * size <= kMaxLines * kAlignment;
         i += kAlignment / size)
      hints.push_back(
          prefetch(weights->buffer, span_of(offset, inner).min + i + (kStreamAhead / size)));
    return block(hints);
  }
  Stmt hints_for_panel(const Stmt& weights) const {
    const Index& offset = weights->index;
    const auto moves = [&](const Var& var) { return offset.depends_on(var); };
    // A panel is what is read while the outermost loop that shares it runs.
    const auto sharing = std::ranges::find_if_not(loops_, moves);
    const std::span<const Var> outside(loops_.begin(), sharing);
    const std::span<const Var> sweep(sharing, loops_.end());
    if (!offset.is_affine() || sweep.empty() || !moves(loops_.back()) ||
        loops_.back().extent() < kMinSteps)
      return block({});

    VarSet varying = offset.vars();
    std::erase_if(varying, [&](const Var& var) { return contains(outside, var); });
    const Span panel = span_of(offset, varying);
    int64_t sharers = 1;
    int64_t steps = 1;
    Dims shape;
    for (const Var& var : sweep) {
      const Index end = ends_.contains(var) ? ends_.at(var) : Index(var.extent());
      const int64_t usual = std::clamp<int64_t>(as_usual(end).range().max, 1, var.extent());
      shape.push_back(end.vars().empty() ? end : Index(usual));
      (moves(var) ? steps : sharers) *= usual;
    }
    const int64_t bytes = panel.extent * byte_size(weights->buffer->dtype);
    const bool is_dense = panel.extent <= 2 * element_count(extents_of(varying));
    // A larger panel would push the one that is in use out of the cache. After the only one come
    // the next kernel's weights, which may not be needed so soon.
    const int64_t room = machine_.caches.l2_bytes * (outside.empty() ? 2 : 5) / 8;
    if (!is_dense || sharers > kMaxSharers || bytes < kMinPanelBytes || bytes > room)
      return block({});

    const int64_t line = kAlignment / byte_size(weights->buffer->dtype);
    const Index share = floor_div(Index(panel.extent - 1), shape.count()) + 1;
    const Index first = panel.min + panel.extent + (flatten(as_indices(sweep), shape) * share);
    // Where the sizes decide a step's share, there are enough hints for a run with few tiles.
    const int64_t count = ceil_div(
        share.is_constant() ? share.constant() : panel.extent / (steps * kFewSharers), line);
    std::vector<Stmt> hints;
    hints.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      const Index along = share.is_constant() ? Index(i * line) : floor_div(share * i, count);
      hints.push_back(prefetch(weights->buffer, first + along));
    }
    return block(hints);
  }

  const Machine& machine_;
  std::vector<Var> loops_;     // Outermost first.
  std::map<Var, Index> ends_;  // Of those that sizes end.
};

}  // namespace

Stmt place_prefetches(const Stmt& stmt, const Machine& machine) {
  return Prefetcher(machine).place(stmt);
}

}  // namespace plait
