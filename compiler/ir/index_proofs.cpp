// Shows that a condition holds where ranges alone cannot, by putting the worst case in the place of
// one atom at a time.
//
//   2*i < n, for i in [0, (n + 1) / 2)   <=   2*((n + 1) / 2) - 2 < n   <=   n - 1 < n
#include <algorithm>

#include "index_atom.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/sizes.h"

namespace plait {
namespace {

constexpr int kMaxSteps = 64;

bool can_scale(const Index& index, int64_t factor) {
  constexpr int64_t kLimit = int64_t{1} << 58;
  return std::max(-index.range().min, index.range().max) < kLimit / std::max<int64_t>(factor, 1);
}

// Whether `var` is only ever a term, or a factor of one.
bool is_linear_in(const Index& index, const Var& var) {
  return std::ranges::all_of(index.terms(), [&](const Term& term) {
    const AtomNode& atom = *term.atom;
    if (atom.kind == AtomKind::Var || !contains(atom.vars, var)) return true;
    return atom.kind == AtomKind::Product && is_linear_in(atom.left, var) &&
           is_linear_in(atom.right, var) && atom.left.depends_on(var) != atom.right.depends_on(var);
  });
}

class Prover {
 public:
  bool proves(const Index& condition) {
    if (condition.range().min >= 0) return true;
    if (condition.range().max < 0 || --steps_ < 0) return false;
    for (const Var& var : condition.vars()) {
      if ((var.is_free() || !condition.stride(var)) && is_linear_in(condition, var))
        return proves_at_ends(condition, var);
    }
    for (const Term& term : condition.terms()) {
      if (const std::optional<bool> answer = proves_without(condition, term)) return *answer;
    }
    return std::ranges::any_of(condition.terms(), [&](const Term& term) {
      const Var& size = term.atom->size;
      if (!size || term.coefficient > 0) return false;
      const std::optional<Index>& most = size.size()->most;
      return most && proves(condition + ((*most - size) * term.coefficient));
    });
  }

 private:
  bool proves_at_ends(const Index& condition, const Var& var) {
    const Index first = substitute(condition, {{var, 0}});
    const Interval slope = (substitute(condition, {{var, 1}}) - first).range();
    return (slope.max <= 0 || proves(first)) &&
           (slope.min >= 0 || proves(substitute(condition, {{var, var.length() - 1}})));
  }

  // None if its range is all that is known of the term.
  std::optional<bool> proves_without(const Index& condition, const Term& term) {
    const auto& [coefficient, atom] = term;
    const auto rest = [&] { return condition - (as_index(atom) * coefficient); };
    const auto with = [&](const Index& value) { return proves(rest() + (value * coefficient)); };
    switch (atom->kind) {
      case AtomKind::Min:
      case AtomKind::Max:
        return (atom->kind == AtomKind::Min) == (coefficient > 0)
                   ? with(atom->left) && with(atom->right)
                   : with(atom->left) || with(atom->right);
      case AtomKind::Div: {
        if (!can_scale(rest(), atom->bound) || !can_scale(atom->left, std::abs(coefficient))) break;
        const Index worst = atom->left - (coefficient > 0 ? atom->bound - 1 : 0);
        return proves((rest() * atom->bound) + (worst * coefficient) + (atom->bound - 1));
      }
      case AtomKind::Checked:
        if (coefficient > 0 || atom->right.is_constant()) break;
        return with(atom->right - 1);
      case AtomKind::Quotient:
        if (coefficient != -1 || !rest().vars().empty()) break;
        return proves(below(atom->left, (rest() + 1) * atom->right));
      default: break;
    }
    return std::nullopt;
  }

  int steps_ = kMaxSteps;
};

}  // namespace

bool always_holds(const Index& condition) {
  if (condition.range().min >= 0) return true;
  const bool is_free =
      condition.has_sizes() || std::ranges::any_of(condition.vars(), &Var::is_free);
  return is_free && Prover().proves(condition);
}

Interval tight_range(const Index& index) {
  Interval range = index.range();
  for (const auto& [coefficient, atom] : index.terms()) {
    const int64_t divisor = atom->bound;
    if (atom->kind != AtomKind::Div || !can_scale(index, 4 * divisor)) continue;
    // The quotient is the dividend, less its remainder, over the divisor.
    const Index rest = index - (as_index(atom) * coefficient);
    const Interval scaled = tight_range((rest * divisor) + (atom->left * coefficient));
    const int64_t dropped = -coefficient * (divisor - 1);
    return {std::max(range.min, ceil_div(scaled.min + std::min<int64_t>(dropped, 0), divisor)),
            std::min(range.max, floor_div(scaled.max + std::max<int64_t>(dropped, 0), divisor))};
  }
  return range;
}

}  // namespace plait
