#include "sharing.h"

#include <algorithm>

#include "plait/ir/rewrite.h"

namespace plait::codegen::c {

bool Sharing::is_first_use(const Digest& digest) {
  if (seen_.insert(digest).second) return true;
  shared_.insert(digest);
  return false;
}

void Sharing::add(const Expr& expr) {
  if (!is_first_use(expr->digest)) return;
  for (const Expr& operand : expr->operands) add(operand);
  for (const Index& index : expr->indices) add(index);
}

void Sharing::add(const Index& index) {
  for (const auto& [coefficient, atom] : index.terms()) {
    if (!is_first_use(atom->digest)) continue;
    add(atom->left);
    add(atom->right);
    if (atom->value) add(Expr(atom->value));
  }
}

bool Sharing::is_worth_speculating(const Expr& expr) {
  bool branches = false;
  bool is_safe = true;
  visit(expr, [&](const Expr& node) {
    branches |= node->kind == ExprKind::If;
    is_safe &= std::ranges::none_of(node->indices, &Index::is_checked);
    if (node->kind != ExprKind::Load) return;
    const Interval range = node->indices[0].range();
    is_safe &= range.min >= 0 && range.max < node->buffer->size;
  });
  return branches && is_safe;
}

}  // namespace plait::codegen::c
