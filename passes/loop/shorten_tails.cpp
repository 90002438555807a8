// Turns a vector whose last lanes are masked off into a shorter one, which may be a cheaper
// register.
//
//   for lane in 0..16 vector { if lane < 8 { .. } }   =>   for lane in 0..8 vector { .. }
#include <algorithm>
#include <map>

#include "analysis/decompose.h"
#include "plait/passes/loops.h"

namespace plait {
namespace {

Stmt shorten(const Stmt& vector) {
  if (vector->body()->kind != StmtKind::Guard) return vector;
  const Var& lane = vector->var;
  int64_t lanes = lane.extent();
  for (const Index& condition : vector->body()->conditions) {
    const int64_t stride = condition.stride(lane).value_or(0);
    if (stride < 0 && condition.is_affine() && condition.vars().size() == 1) {
      lanes = std::min(lanes, crossing(stride, condition.constant()));
    }
  }
  const auto [shorter, value] = progression(lane, 0, lanes);
  return loop(shorter, LoopKind::Vector, substitute(vector->body(), {{lane, value}}));
}

// Whether the vectors stored at any one offset of `buffer` are all as long.
bool has_uniform_vectors(const Stmt& body, const Buffer& buffer) {
  std::map<int64_t, int64_t> lengths;
  bool is_uniform = true;
  visit(body, [&](const Stmt& stmt) {
    if (stmt->kind != StmtKind::Store || stmt->buffer != buffer) return;
    const Interval range = stmt->index.range();
    is_uniform &= lengths.try_emplace(range.min, range.max).first->second == range.max;
  });
  return is_uniform;
}

}  // namespace

Stmt shorten_tails(const Stmt& stmt) {
  if (stmt->loop == LoopKind::Vector) return shorten(stmt);
  std::vector<Stmt> children;
  children.reserve(stmt->children.size());
  for (const Stmt& child : stmt->children) children.push_back(shorten_tails(child));
  // An accumulator is one register only while every update of it has the same length.
  const bool would_spill = stmt->kind == StmtKind::Allocate &&
                           !has_uniform_vectors(children[0], stmt->buffer) &&
                           has_uniform_vectors(stmt->body(), stmt->buffer);
  return would_spill ? stmt : rebuild(stmt, children);
}

}  // namespace plait
