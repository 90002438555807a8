#include "schedule/ring_positions.h"

#include <algorithm>
#include <map>

#include "plait/ir/rewrite.h"
#include "plait/passes/loops.h"

namespace plait {
namespace {

// How many values it can take. It is safe to load anywhere, and cannot be out of range.
std::optional<int64_t> match_position(const Expr& expr, const Nest& nest) {
  if (expr->kind != ExprKind::Cast || expr->dtype != DType::Int64) return std::nullopt;
  const Expr& clamped = expr->operands[0];
  if (clamped->dtype != DType::UInt32 || !has_literal(clamped, Op::Min)) return std::nullopt;
  const Expr& loaded = clamped->operands[0];
  const bool is_fixed = loaded->kind == ExprKind::Load && loaded->indices[0].is_constant() &&
                        loaded->buffer->space == Space::Input &&
                        loaded->buffer != nest.target.buffer;
  return is_fixed ? std::optional(clamped->operands[1]->value.as_int() + 1) : std::nullopt;
}

}  // namespace

Substitution take_ring_positions(Nest& nest) {
  Substitution positions;
  // An input with free dimensions may be empty.
  if (!nest.domain.empty() || !nest.value->sizes.empty()) return positions;
  std::map<Digest, Var> known;
  const ExprRewriter take = [&](const Expr& node) {
    const std::optional<int64_t> count = match_position(node, nest);
    if (!count) return node;
    const auto [entry, is_new] = known.try_emplace(node->digest, "slot", *count);
    if (is_new) positions.emplace_back(entry->second, to_index(node, *count));
    return index_value(entry->second);
  };
  nest.value = rewrite(nest.value, take);
  nest.target.offset = rewrite(nest.target.offset, take);
  return positions;
}

Stmt with_ring_positions(const Stmt& loops, const Substitution& positions) {
  if (positions.empty()) return loops;
  // The loops that threads share must stay outermost.
  if (uses_threads(loops)) {
    std::vector<Stmt> children = loops->children;
    for (Stmt& child : children) child = with_ring_positions(child, positions);
    return rebuild(loops, children);
  }
  Stmt body = loops;
  for (const auto& [var, value] : positions) body = let(var, value, body);
  return body;
}

}  // namespace plait
