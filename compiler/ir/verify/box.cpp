#include "box.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "plait/ir/rewrite.h"

namespace plait::verifier {
namespace {

constexpr Interval kAnything{std::numeric_limits<int64_t>::min(),
                             std::numeric_limits<int64_t>::max()};

// Add, Sub and Mul take their extremes at the corners, unless they wrap.
Interval arithmetic(Op op, Interval left, Interval right) {
  Interval hull{kAnything.max, kAnything.min};
  for (const int64_t a : {left.min, left.max}) {
    for (const int64_t b : {right.min, right.max}) {
      int64_t corner = 0;
      if ((op == Op::Add && __builtin_add_overflow(a, b, &corner)) ||
          (op == Op::Sub && __builtin_sub_overflow(a, b, &corner)) ||
          (op == Op::Mul && __builtin_mul_overflow(a, b, &corner))) {
        return kAnything;
      }
      hull = {std::min(hull.min, corner), std::max(hull.max, corner)};
    }
  }
  return hull;
}

template <class Memo, class WorkOut>
auto remembered(Memo& memo, const Digest& digest, const WorkOut& work_out) {
  if (const auto found = memo.find(digest); found != memo.end()) return found->second;
  return memo.emplace(digest, work_out()).first->second;
}

}  // namespace

bool reads_tensors(const Expr& expr) { return !find_all(expr, ExprKind::Read).empty(); }

void Box::narrow(const Unknown& unknown) {
  narrowed_[unknown.key] = unknown.range;
  atoms_.clear();
  exprs_.clear();
}

void Box::collapse() {
  is_collapsed_ = true;
  atoms_.clear();
  exprs_.clear();
}

Estimate Box::lookup(const Digest& key, Interval whole) const {
  const auto found = narrowed_.find(key);
  Interval range = found == narrowed_.end() ? whole : found->second;
  if (is_collapsed_) range.max = range.min;
  return {range, {key, range}};
}

Estimate Box::estimate(const Index& index) {
  // These sums stay within the index's own range, so they cannot overflow.
  Estimate sum;
  for (const Term& term : index.terms()) {
    const AtomNode& atom = *term.atom;
    const Estimate part = atom.kind == AtomKind::Var
                              ? work_out(atom)
                              : remembered(atoms_, atom.digest, [&] { return work_out(atom); });
    const int64_t first = term.coefficient * part.range.min;
    const int64_t last = term.coefficient * part.range.max;
    sum.range = {sum.range.min + std::min(first, last), sum.range.max + std::max(first, last)};
    if (first != last) sum.depend_on(part.widest);
  }
  sum.range = {sum.range.min + index.constant(), sum.range.max + index.constant()};
  return sum;
}

Estimate Box::estimate(const Expr& expr) {
  if (const std::optional<Index> index = as_index(expr)) return estimate(*index);
  return remembered(exprs_, expr->digest, [&] { return work_out(expr); });
}

Estimate Box::work_out(const AtomNode& atom) {
  if (atom.kind == AtomKind::Var || atom.kind >= AtomKind::Size)
    return lookup(atom.digest, atom.range);
  if (atom.kind == AtomKind::Checked) {
    if (remembered(is_loaded_, atom.digest, [&] { return reads_tensors(atom.value); })) {
      return lookup(atom.digest, atom.range);
    }
    Estimate value = estimate(Expr(atom.value));
    if (value.range.min < 0 || value.range.max >= atom.bound) value.range = atom.range;
    return value;
  }

  Estimate result = estimate(atom.left);
  const auto [low, high] = result.range;
  if (atom.kind == AtomKind::Div) {
    result.range = {floor_div(low, atom.bound), floor_div(high, atom.bound)};
  } else if (atom.kind == AtomKind::Mod) {
    const bool wraps = floor_div(low, atom.bound) != floor_div(high, atom.bound);
    result.range =
        wraps ? atom.range : Interval{floor_mod(low, atom.bound), floor_mod(high, atom.bound)};
  } else {
    const Estimate right = estimate(atom.right);
    result.depend_on(right.widest);
    result.range = atom.kind == AtomKind::Min
                       ? Interval{std::min(low, right.range.min), std::min(high, right.range.max)}
                       : Interval{std::max(low, right.range.min), std::max(high, right.range.max)};
  }
  return result;
}

Estimate Box::work_out(const Expr& expr) {
  if (!is_apply(expr, Op::Add) && !is_apply(expr, Op::Sub) && !is_apply(expr, Op::Mul)) {
    return evaluate_at_point(expr);
  }
  Estimate result = estimate(expr->operands[0]);
  const Estimate right = estimate(expr->operands[1]);
  result.depend_on(right.widest);
  result.range = arithmetic(expr->op, result.range, right.range);
  return result;
}

// Any other operation is known once each of its variables has one value.
Estimate Box::evaluate_at_point(const Expr& expr) {
  Estimate result{kAnything};
  Substitution point;
  for (const Var& var : expr->vars) {
    const Estimate value = estimate(Index(var));
    result.depend_on(value.widest);
    point.emplace_back(var, value.range.min);
  }
  if (result.widest.width() > 0) return result;
  if (const std::optional<Index> value = as_index(substitute(expr, point)))
    result.range = value->range();
  return result;
}

}  // namespace plait::verifier
