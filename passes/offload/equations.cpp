// Takes, again and again, an equation that is linear in its one unknown.
//
//   KH = 3,  S = 2,  -P = -1,  H = 8,  (H + 2*P - KH) / S + 1 = 4
#include "offload/equations.h"

#include <fmt/format.h>

#include <algorithm>

#include "offload/miss.h"
#include "offload/symbols.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

[[noreturn]] void contradict(const Equation& equation, const Substitution& sizes) {
  const std::vector<std::string> known = spell_sizes(equation.formula, sizes);
  miss(Progress::Sizes, "its {} is {}, where the primitive has {}{}{}", equation.subject,
       equation.value, spell(equation.formula), known.empty() ? "" : ", and ",
       fmt::join(known, " and "));
}

// Whether the equation is done with.
bool settle(const Equation& equation, Substitution& sizes) {
  const std::optional<Index> formula = as_index(substitute(equation.formula, sizes));
  if (!formula || !formula->is_affine() || formula->terms().size() > 1) return false;
  const int64_t rest = equation.value - formula->constant();
  if (formula->is_constant()) {
    if (rest != 0 && !equation.is_default) contradict(equation, sizes);
    return true;
  }
  const auto& [coefficient, atom] = formula->terms()[0];
  const int64_t value = rest / coefficient;
  if (rest % coefficient == 0 && value >= 0 && value < atom->var.extent()) {
    sizes.emplace_back(atom->var, value);
  } else if (!equation.is_default) {
    contradict(equation, sizes);
  }
  return true;
}

}  // namespace

Substitution solve(std::vector<Equation> equations) {
  std::ranges::stable_partition(equations, std::logical_not{}, &Equation::is_default);
  Substitution sizes;
  for (auto next = equations.begin(); next != equations.end();) {
    if (settle(*next, sizes)) {
      equations.erase(next);
      next = equations.begin();
    } else {
      ++next;
    }
  }
  if (!equations.empty()) {
    miss(Progress::Sizes, "its {} is {}, which does not settle the sizes in {}",
         equations[0].subject, equations[0].value, spell(equations[0].formula));
  }
  return sizes;
}

std::vector<std::string> spell_sizes(const Expr& formula, const Substitution& sizes) {
  std::vector<std::string> values;
  for (const auto& [size, value] : sizes) {
    if (depends_on(formula, size))
      values.push_back(fmt::format("{} is {}", size.name(), value.constant()));
  }
  return values;
}

}  // namespace plait::accelerator
