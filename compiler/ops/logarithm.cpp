#include "plait/ops/logarithm.h"

#include "support.h"

namespace plait::ops {
namespace {

Expr without_cast(const Expr& value) {
  return value->kind == ExprKind::Cast ? value->operands[0] : value;
}

/// The reduction, if `x` is the `sum` of an `exp`. That of a half is followed by a cast.
Tensor sum_of_exponentials(const Tensor& x) {
  const bool is_rounded = is_half(x->dtype) && x->tag.op == "cast";
  Tensor total = is_rounded && x->producers.size() == 1 ? x->producers[0] : x;
  if (total->kind != TensorKind::Compute || total->dims != x->dims) return nullptr;
  if (total->body->kind != ExprKind::Reduce || total->body->op != Op::Add) return nullptr;
  const Expr term = without_cast(total->body->operands[0]);
  if (term->kind != ExprKind::Read || term->dtype != x->dtype) return nullptr;
  const Tensor& terms = term->tensor;
  const bool is_exp =
      terms->kind == TensorKind::Compute && is_apply(without_cast(terms->body), Op::Exp);
  return is_exp ? total : nullptr;
}

}  // namespace

Tensor refined_log(const Tensor& x) {
  const Tensor total = sum_of_exponentials(x);
  if (!total) return log(x);
  const auto number = [&](double value) { return literal(total->dtype, value); };
  const Expr& term = total->body->operands[0];
  const Expr other = select(equal(term, number(1)), number(0), term);
  const Tensor others =
      compute("log", total->axes, reduce(Op::Add, total->body->axes, other), {"log"});
  return define({"log"}, x->dims, [&](const Indices& at) {
    const Expr whole = widen(read(x, at));
    const Expr rest = read(others, at);
    // No term is negative, so a sum below 2 has at most one 1.
    const Expr has_one = logical_and(less(whole, number(2)), greater(whole - rest, number(0.5)));
    return cast(x->dtype, select(has_one, log1p(rest), log(whole)));
  });
}

}  // namespace plait::ops
