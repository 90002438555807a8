// What ranges say about an index: the span that it covers, and whether a condition holds.
#include <algorithm>
#include <numeric>

#include "plait/ir/index.h"

namespace plait {
namespace {

Span whole_range(const AtomNode& atom) {
  return {atom.range.min, atom.range.max - atom.range.min + 1};
}

Span span_of(const Atom& atom, std::span<const Var> varying) {
  if (std::ranges::none_of(atom->vars, [&](const Var& var) { return contains(varying, var); })) {
    return {Index::sum({{1, atom}}, 0), 1};
  }
  Span span = whole_range(*atom);
  if (atom->kind == AtomKind::Div) {
    const Span left = span_of(atom->left, varying);
    // How far into its block of `bound` the span may start.
    const int64_t phase = floor_mod(left.min, atom->bound).range().max;
    span = {floor_div(left.min, atom->bound), ((phase + left.extent - 1) / atom->bound) + 1};
  } else if (atom->kind == AtomKind::Min || atom->kind == AtomKind::Max) {
    const Span left = span_of(atom->left, varying);
    const Span right = span_of(atom->right, varying);
    span = {atom->kind == AtomKind::Min ? min(left.min, right.min) : max(left.min, right.min),
            std::max(left.extent, right.extent)};
  }
  return span.extent < whole_range(*atom).extent ? span : whole_range(*atom);
}

// An equivalent condition, with fewer terms or a division less where it can have.
Index normalize(const Index& condition) {
  // a >= 0 exactly when a / n >= 0, so 8*i + j >= 16 is i >= 2 for j in [0, 8).
  int64_t common = 0;
  for (const Term& term : condition.terms()) {
    const int64_t size = std::abs(term.coefficient);
    common = std::gcd(common, size);
    if (size == 1 || !condition.is_affine()) continue;
    if (const Index quotient = floor_div(condition, size); quotient.is_affine()) {
      return normalize(quotient);
    }
  }
  if (common > 1) return normalize(floor_div(condition, common));
  if (condition.terms().size() == 1 && condition.terms()[0].atom->kind == AtomKind::Div) {
    const auto& [sign, atom] = condition.terms()[0];
    const Index limit = Index(condition.constant()) * atom->bound;
    return normalize(sign > 0 ? atom->left + limit : below(atom->left, limit + atom->bound));
  }
  return condition;
}

}  // namespace

Span span_of(const Index& index, std::span<const Var> varying) {
  Span total{index.constant(), 1};
  for (const auto& [coefficient, atom] : index.terms()) {
    const Span span = span_of(atom, varying);
    total.min =
        total.min + (coefficient > 0 ? span.min : span.min + (span.extent - 1)) * coefficient;
    total.extent += (span.extent - 1) * std::abs(coefficient);
  }
  return total;
}

std::optional<Conditions> undecided(const Conditions& conditions) {
  Conditions kept;
  for (const Index& original : conditions) {
    if (original.range().min >= 0) continue;
    if (original.range().max < 0) return std::nullopt;
    if (original.has_sizes() && always_holds(original)) continue;
    if (original.has_sizes() && always_holds(below(original, 0))) return std::nullopt;
    const Index condition = normalize(original);
    if (condition.range().max < 0) return std::nullopt;
    const auto implies = [&](const Index& other) { return (condition - other).range().min >= 0; };
    if (condition.range().min >= 0 || std::ranges::any_of(kept, implies)) continue;
    std::erase_if(kept, [&](const Index& other) { return (other - condition).range().min >= 0; });
    for (const Index& other : kept) {
      if ((condition + other).range().max < 0) return std::nullopt;
    }
    kept.push_back(condition);
  }
  return kept;
}

}  // namespace plait
