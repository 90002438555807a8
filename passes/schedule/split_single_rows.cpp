// Gives a product of two computed operands a nest of its own for the runs in which it has one row.
//
//   i < n:  y[i, j] = sum(k: q[i, k] * keys[j, k])
//   =>  n < 2:  y[0, j] = ..;   n >= 2 and i < n:  y[i, j] = ..
//
// Many rows repay rearranging the other operand for them, and one does not: that is the difference
// between reading a prompt and making a token. Constant weights are packed beforehand, so their
// tile serves any number of rows.
#include <algorithm>

#include "analysis/access.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/nest.h"

namespace plait {
namespace {

// The condition that ends the outermost axis that only one factor has, and that axis.
std::optional<std::pair<Index, Var>> find_rows(const Nest& nest) {
  const Expr sum = find_reduction(nest.value);
  if (!sum || !is_contraction(sum) || sum->operands[0]->has_reduce) return std::nullopt;
  const std::vector<Expr> factors = term_of(sum).value->operands;
  if (std::ranges::any_of(factors, is_constant)) return std::nullopt;
  for (const Var& axis : nest.axes) {
    if (!depends_on(factors[0], axis) || depends_on(factors[1], axis)) continue;
    for (const Index& condition : nest.domain) {
      const auto is_own = [&](const Var& var) { return contains(nest.axes, var); };
      if (condition.stride(axis) == -1 && std::ranges::count_if(condition.vars(), is_own) == 1)
        return std::pair(condition, axis);
    }
  }
  return std::nullopt;
}

Nest first_row(Nest nest, const Var& rows) {
  const Substitution first{{rows, 0}};
  std::erase(nest.axes, rows);
  nest.target.offset = substitute(nest.target.offset, first);
  nest.value = substitute(nest.value, first);
  for (Index& condition : nest.domain) condition = substitute(condition, first);
  return nest;
}

}  // namespace

GroupedProgram split_single_rows(GroupedProgram program) {
  for (Group& group : program.groups) {
    std::vector<Nest> nests;
    for (Nest& nest : group.nests) {
      if (const auto found = nest.domain.empty() ? std::nullopt : find_rows(nest)) {
        const auto& [condition, rows] = *found;
        const Index has_second = substitute(condition, {{rows, 1}});
        nests.push_back(first_row(nest, rows));
        nests.back().domain.push_back(below(has_second, 0));
        nest.domain.push_back(has_second);
      }
      nests.push_back(std::move(nest));
    }
    group.nests = std::move(nests);
  }
  return program;
}

}  // namespace plait
