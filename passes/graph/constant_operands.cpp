#include "graph/constant_operands.h"

#include <algorithm>

#include "analysis/access.h"

namespace plait {

std::optional<Operands> split_constant(const Expr& expr, Op op) {
  if (!is_apply(expr, op)) return std::nullopt;
  const Expr& left = expr->operands[0];
  const Expr& right = expr->operands[1];
  if (is_constant(left) == is_constant(right)) return std::nullopt;
  return is_constant(right) ? Operands{left, right} : Operands{right, left};
}

bool spans(const Expr& wide, const Expr& narrow) {
  return std::ranges::all_of(narrow->vars, [&](const Var& var) { return depends_on(wide, var); });
}

Expr tabulate(const std::string& name, const std::vector<Var>& axes, const Expr& value) {
  if (value->kind == ExprKind::Literal) return value;
  return read(compute(name, axes, value, {"constant"}), as_indices(axes));
}

}  // namespace plait
