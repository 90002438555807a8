// Floor division and modulo. Below, `/` and `%` round toward minus infinity.
#include <algorithm>
#include <numeric>

#include "index_atom.h"
#include "plait/ir/error.h"

namespace plait {
namespace {

// index == factor * high + low
struct Digits {
  int64_t factor;
  Index high, low;
};

Index without(std::span<const Term> terms, const Term* first, const Term* second = nullptr) {
  std::vector<Term> rest;
  for (const Term& term : terms) {
    if (&term != first && &term != second) rest.push_back(term);
  }
  return Index::sum(std::move(rest), 0);
}

// `high` takes the terms that `factor` divides, and leaves `low` a constant in [0, factor).
Digits take_multiples(const Index& index, int64_t factor) {
  std::vector<Term> high;
  std::vector<Term> low;
  for (const auto& [coefficient, atom] : index.terms()) {
    if (coefficient % factor == 0) {
      high.push_back({coefficient / factor, atom});
    } else {
      low.push_back({coefficient, atom});
    }
  }
  return {factor, Index::sum(std::move(high), floor_div(index.constant(), factor)),
          Index::sum(std::move(low), floor_mod(index.constant(), factor))};
}

// Digits with `low` in [0, factor), if the ranges show that it never carries.
std::optional<Digits> exact_digits(const Index& index, int64_t factor) {
  const Digits digits = take_multiples(index, factor);
  const int64_t carry = floor_div(digits.low.range().min, factor);
  if (carry != floor_div(digits.low.range().max, factor)) return std::nullopt;
  return Digits{factor, digits.high + carry, digits.low - carry * factor};
}

// Exact digits for a proper factor of `divisor`, the largest that the coefficients suggest.
std::optional<Digits> digits_below(const Index& index, int64_t divisor) {
  std::vector<int64_t> sizes;
  for (const Term& term : index.terms()) sizes.push_back(std::abs(term.coefficient));
  std::ranges::sort(sizes, std::greater{});
  int64_t factor = divisor;
  for (const int64_t size : sizes) {
    factor = std::gcd(factor, size);
    if (factor == 1) break;
    if (factor == divisor) continue;
    if (std::optional<Digits> digits = exact_digits(index, factor)) return digits;
  }
  return std::nullopt;
}

bool is_unit(const Term& term, AtomKind kind) {
  return term.coefficient == 1 && term.atom->kind == kind;
}

bool product_fits(int64_t a, int64_t b) {
  int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product);
}

// Undoing an inner division scales what is around it. A chain of reshapes does that again and
// again, so it stops well short of overflow.
bool can_scale(const Index& index, int64_t factor) {
  constexpr int64_t kLimit = int64_t{1} << 48;
  const Interval range = index.range();
  return std::max(-range.min, range.max) < kLimit / std::abs(factor);
}

}  // namespace

Index floor_div(const Index& index, int64_t divisor) {
  ensure(divisor > 0, "an index is divided by a positive number");
  if (divisor == 1) return index;
  if (const auto digits = exact_digits(index, divisor)) return digits->high;
  const auto [_, quotient, rest] = take_multiples(index, divisor);

  // (g*a + b) / (g*n) == a / n, for b in [0, g)
  if (const auto digits = digits_below(rest, divisor)) {
    return quotient + floor_div(digits->high, divisor / digits->factor);
  }
  for (const Term& term : rest.terms()) {
    const AtomNode& inner = *term.atom;
    // (a/m + b) / n == (a + m*b) / (m*n)
    if (is_unit(term, AtomKind::Div) && can_scale(rest, inner.bound) &&
        can_scale(divisor, inner.bound)) {
      const Index others = without(rest.terms(), &term) + rest.constant();
      return quotient + floor_div(inner.left + others * inner.bound, inner.bound * divisor);
    }
    // (a % (m*n)) / n == (a / n) % m
    if (is_unit(term, AtomKind::Mod) && rest.terms().size() == 1 && rest.constant() == 0 &&
        inner.bound % divisor == 0) {
      return quotient + floor_mod(floor_div(inner.left, divisor), inner.bound / divisor);
    }
  }
  const Interval range = rest.range();
  return quotient +
         from_atom({.kind = AtomKind::Div,
                    .left = rest,
                    .bound = divisor,
                    .range = {floor_div(range.min, divisor), floor_div(range.max, divisor)}});
}

Index floor_mod(const Index& index, int64_t divisor) {
  ensure(divisor > 0, "an index is divided by a positive number");
  if (const auto digits = exact_digits(index, divisor)) return digits->low;
  const Index rest = take_multiples(index, divisor).low;

  // (g*a + b) % (g*n) == g * (a % n) + b, for b in [0, g)
  if (const auto digits = digits_below(rest, divisor)) {
    return floor_mod(digits->high, divisor / digits->factor) * digits->factor + digits->low;
  }
  for (const Term& term : rest.terms()) {
    // (a % (m*n) + b) % n == (a + b) % n
    if (term.atom->kind == AtomKind::Mod && term.atom->bound % divisor == 0 &&
        can_scale(term.atom->left, term.coefficient)) {
      const Index others = without(rest.terms(), &term) + rest.constant();
      return floor_mod(term.atom->left * term.coefficient + others, divisor);
    }
  }
  return from_atom(
      {.kind = AtomKind::Mod, .left = rest, .bound = divisor, .range = {0, divisor - 1}});
}

std::optional<Index> recombine_digits(std::span<const Term> terms) {
  if (terms.size() < 2) return std::nullopt;
  for (const Term& low : terms) {
    if (low.atom->kind != AtomKind::Mod) continue;
    const Index& number = low.atom->left;
    const int64_t base = low.atom->bound;
    if (!product_fits(low.coefficient, base)) continue;
    for (const Term& high : terms) {
      const AtomKind kind = high.atom->kind;
      if (&high == &low || high.coefficient != low.coefficient * base) continue;
      if (kind != AtomKind::Div && kind != AtomKind::Mod) continue;
      const Index quotient = floor_div(number, base);
      // m * (a/m + b) + a % m == a + m*b
      if (const Index rest = Index::sum({{1, high.atom}}, 0) - quotient; rest.is_affine()) {
        return without(terms, &low, &high) + (number + rest * base) * low.coefficient;
      }
      // m * ((a/m + b) % n) + a % m == (a + m*b) % (m*n)
      if (kind != AtomKind::Mod || !product_fits(base, high.atom->bound)) continue;
      if (const Index rest = high.atom->left - quotient;
          rest.is_affine() && !quotient.is_affine()) {
        return without(terms, &low, &high) +
               floor_mod(number + rest * base, base * high.atom->bound) * low.coefficient;
      }
    }
  }
  return std::nullopt;
}

}  // namespace plait
