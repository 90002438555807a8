#include "plait/codegen/patterns.h"

namespace plait::codegen {
namespace {

/// The int32 that `expr` widens, or null.
Expr narrow_form(const Expr& expr) {
  Expr narrow = expr->kind == ExprKind::Cast ? expr->operands[0] : cast(DType::Int32, expr);
  return narrow->dtype == DType::Int32 && cast(DType::Int64, narrow) == expr ? narrow : Expr();
}

}  // namespace

void CertainNodes::collect(const Expr& expr, Digests& into) {
  if (!into.insert(expr->digest).second) return;
  if (expr->kind != ExprKind::If) {
    for (const Expr& operand : expr->operands) collect(operand, into);
    return;
  }
  const Digests& otherwise = of(expr->operands[1]);
  for (const Digest& digest : of(expr->operands[0])) {
    if (otherwise.contains(digest)) into.insert(digest);
  }
}

const Digests& CertainNodes::of(const Expr& expr) {
  const auto [entry, is_new] = known_.try_emplace(expr->digest);
  Digests& nodes = entry->second;
  if (is_new) collect(expr, nodes);
  return nodes;
}

std::optional<HighProduct> match_high_product(const Expr& expr) {
  if (expr->kind != ExprKind::Cast || expr->dtype != DType::Int32) return std::nullopt;
  const Expr& shifted = expr->operands[0];
  if (shifted->dtype != DType::Int64 || !has_literal(shifted, Op::ShiftRight) ||
      shifted->operands[1]->value.as_int() != 32) {
    return std::nullopt;
  }
  const Expr& sum = shifted->operands[0];
  if (!has_literal(sum, Op::Add) || !is_apply(sum->operands[0], Op::Mul)) return std::nullopt;
  const Expr left = narrow_form(sum->operands[0]->operands[0]);
  const Expr right = narrow_form(sum->operands[0]->operands[1]);
  if (!left || !right) return std::nullopt;
  return HighProduct{left, right, sum->operands[1]->value.as_int()};
}

std::optional<HighProduct> match_rounded_high_product(const Expr& expr) {
  const std::optional<HighProduct> product = match_high_product(expr);
  return product && (product->addend == 0 || product->addend == int64_t{1} << 31) ? product
                                                                                  : std::nullopt;
}

}  // namespace plait::codegen
