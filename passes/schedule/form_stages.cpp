// Names the parts of a nest that a schedule can place on their own.
//
//   y[8*p + c] = max(sum(k: x[4*p + k] * w[4*c + k]), 0)
//   =>  lhs[i0, r0] = x[4*i0 + r0];  rhs[i1, r0] = w[4*i1 + r0]
//       acc[i0, i1] = sum(r0: lhs[i0, r0] * rhs[i1, r0]);  out[i0, i1] = max(acc[i0, i1], 0)
#include <algorithm>

#include "analysis/access.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/schedule.h"

namespace plait {
namespace {

Expr as_stage(Stages& stages, const char* name, const std::vector<Var>& axes, const Expr& value) {
  stages.tensors.push_back(compute(name, axes, value));
  return read(stages.tensors.back(), as_indices(axes));
}

Expr stage_reduction(Stages& stages, const std::vector<Var>& axes, const Expr& reduction) {
  const std::vector<Var> reduced = make_axes(extents_of(reduction->axes), "r");
  Expr term = substitute(reduction->operands[0], pair_up(reduction->axes, as_indices(reduced)));
  if (reduction->op == Op::Add && is_apply(term, Op::Mul)) {
    const auto stage_factor = [&](const char* name, const Expr& factor) {
      return as_stage(stages, name, factor->vars, factor);
    };
    const Expr lhs = stage_factor("lhs", term->operands[0]);
    term = lhs * stage_factor("rhs", term->operands[1]);
  }
  return as_stage(stages, "acc", axes, reduce(reduction->op, reduced, term));
}

}  // namespace

Stages form_stages(const Nest& nest) {
  std::vector<Var> order = nest.axes;
  std::erase_if(order, [](const Var& axis) { return axis.extent() == 1; });
  if (!nest.is_ordered) {
    std::ranges::stable_sort(order, std::greater{}, [&](const Var& axis) {
      return std::abs(nest.target.offset.stride(axis).value_or(1));
    });
  }
  const std::vector<Var> axes = make_axes(extents_of(order));
  const Substitution renaming = pair_up(order, as_indices(axes));

  Stages stages{.target = {nest.target.buffer, substitute(nest.target.offset, renaming)},
                .is_ordered = nest.is_ordered};
  const Expr value = rewrite(substitute(nest.value, renaming), [&](const Expr& node) {
    return node->kind == ExprKind::Reduce ? stage_reduction(stages, axes, node) : node;
  });
  as_stage(stages, "out", axes, value);
  return stages;
}

}  // namespace plait
