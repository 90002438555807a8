#include "analysis/subexpressions.h"

#include "plait/ir/rewrite.h"

namespace plait {

bool holds(const Expr& expr, const Expr& part) {
  bool found = false;
  visit(expr, [&](const Expr& node) { found |= node == part; });
  return found;
}

Expr replaced(const Expr& expr, const Expr& part, const Expr& replacement) {
  return rewrite(expr, [&](const Expr& node) { return node == part ? replacement : node; });
}

std::vector<Expr> reads_of(const Expr& expr, const Tensor& source) {
  std::vector<Expr> elements = find_all(expr, ExprKind::Read);
  std::erase_if(elements, [&](const Expr& element) { return element->tensor != source; });
  return elements;
}

}  // namespace plait
