// Multiplying and dividing by sizes. An index is then a polynomial in its other atoms.
#include <algorithm>
#include <iterator>

#include "index_atom.h"
#include "plait/ir/error.h"
#include "plait/ir/sizes.h"

namespace plait {
namespace {

// In order, and none of them a Product.
using Factors = std::vector<Atom>;

bool in_order(const Atom& first, const Atom& second) { return precedes(*first, *second); }

Factors factors_of(Atom atom) {
  Factors factors;
  for (; atom->kind == AtomKind::Product; atom = Atom(atom->right.terms()[0].atom))
    factors.push_back(atom->left.terms()[0].atom);
  factors.push_back(atom);
  return factors;
}

Interval range_of_product(const Index& left, const Index& right) {
  // Sizes with no bound would soon overflow. bind_sizes keeps the bounded ones below this.
  const __int128 limit =
      is_unbounded(left) || is_unbounded(right) ? kMaxFreeElements : int64_t{1} << 60;
  Interval hull{INT64_MAX, INT64_MIN};
  for (const __int128 a : {left.range().min, left.range().max}) {
    for (const int64_t b : {right.range().min, right.range().max}) {
      const auto corner = static_cast<int64_t>(std::clamp(a * b, -limit, limit));
      hull = {std::min(hull.min, corner), std::max(hull.max, corner)};
    }
  }
  return hull;
}

Index product_of(std::span<const Atom> factors) {
  if (factors.size() <= 1) return factors.empty() ? 1 : as_index(factors[0]);
  const Index left = as_index(factors[0]);
  const Index right = product_of(factors.subspan(1));
  return from_atom({.kind = AtomKind::Product,
                    .left = left,
                    .right = right,
                    .range = range_of_product(left, right)});
}

// What `divisor` must be multiplied by to give `term`, if anything.
std::optional<Index> ratio(const Term& term, const Term& divisor) {
  const Factors all = factors_of(term.atom);
  const Factors wanted = factors_of(divisor.atom);
  if (term.coefficient % divisor.coefficient != 0 || !std::ranges::includes(all, wanted, in_order))
    return std::nullopt;
  Factors others;
  std::ranges::set_difference(all, wanted, std::back_inserter(others), in_order);
  return product_of(others) * (term.coefficient / divisor.coefficient);
}

// Long division. What is left of `rest` has no multiple of the divisor's highest term.
Index take_multiples(Index& rest, const Index& divisor) {
  constexpr int kMaxSteps = 64;
  const Term lead = *std::ranges::max_element(
      divisor.terms(), {}, [](const Term& term) { return factors_of(term.atom).size(); });
  Index quotient;
  for (int step = 0; step < kMaxSteps; ++step) {
    std::optional<Index> next;
    for (const Term& term : rest.terms()) {
      if (!next) next = ratio(term, lead);
    }
    if (!next) break;
    quotient = quotient + *next;
    rest = rest - (*next * divisor);
  }
  return quotient;
}

}  // namespace

Index operator*(const Index& left, const Index& right) {
  if (right.is_constant()) return left * right.constant();
  if (left.is_constant()) return right * left.constant();
  Index total = (left * right.constant()) + ((right - right.constant()) * left.constant());
  for (const Term& a : left.terms()) {
    for (const Term& b : right.terms()) {
      Factors factors;
      std::ranges::merge(factors_of(a.atom), factors_of(b.atom), std::back_inserter(factors),
                         in_order);
      total = total + (product_of(factors) * a.coefficient * b.coefficient);
    }
  }
  return total;
}

Index floor_div(const Index& index, const Index& divisor) {
  if (divisor.is_constant()) return floor_div(index, std::max<int64_t>(divisor.constant(), 1));
  Index rest = index;
  Index quotient = take_multiples(rest, divisor);
  if (rest == 0) return quotient;
  if (!always_holds(rest)) {
    rest = index;
    quotient = 0;
  } else if (always_holds(below(rest, divisor))) {
    return quotient;
  }
  return quotient + from_atom({.kind = AtomKind::Quotient,
                               .left = rest,
                               .right = divisor,
                               .range = {0, std::max<int64_t>(rest.range().max, 0)}});
}

Index floor_mod(const Index& index, const Index& divisor) {
  if (divisor.is_constant()) return floor_mod(index, std::max<int64_t>(divisor.constant(), 1));
  return index - (floor_div(index, divisor) * divisor);
}

Index ceil_div(const Index& index, int64_t divisor) {
  return floor_div(index + (divisor - 1), divisor);
}

bool Dims::is_fixed() const { return std::ranges::all_of(*this, &Index::is_constant); }

Index Dims::count() const {
  Index total = 1;
  for (const Index& length : *this) total = total * length;
  return total;
}

// A variable whose extent is 1 is a constant, which could not stop at a length of 0.
std::vector<int64_t> Dims::room() const {
  std::vector<int64_t> extents;
  for (const Index& length : *this) {
    extents.push_back(length.is_constant() ? length.constant()
                                           : std::max<int64_t>(length.range().max, 2));
  }
  return extents;
}

Index flatten(std::span<const Index> indices, std::span<const Index> dims) {
  Index position;
  for (size_t i = 0; i < indices.size(); ++i) position = (position * dims[i]) + indices[i];
  return position;
}

std::vector<Index> unflatten(const Index& position, std::span<const Index> dims) {
  const Dims whole(dims.begin(), dims.end());
  if (whole.is_fixed()) return unflatten(position, whole.room());
  std::vector<Index> indices(dims.size());
  if (std::ranges::count(dims, Index(0)) > 0) return indices;
  const size_t first =
      std::ranges::find_if(dims, [](const Index& length) { return length != 1; }) - dims.begin();
  indices[first] = position;
  for (size_t i = dims.size() - 1; i > first; --i) {
    indices[i] = floor_mod(indices[first], dims[i]);
    indices[first] = floor_div(indices[first], dims[i]);
  }
  return indices;
}

}  // namespace plait
