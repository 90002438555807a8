// Names the parts of a nest that a schedule can place on their own.
//
//   y[8*p + c] = max(sum(k: x[4*p + k] * w[4*c + k]), 0)
//   =>  lhs[i0, r0] = x[4*i0 + r0];  rhs[i1, r0] = w[4*i1 + r0]
//       acc[i0, i1] = sum(r0: lhs[i0, r0] * rhs[i1, r0]);  out[i0, i1] = max(acc[i0, i1], 0)
#include <algorithm>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/schedule.h"
#include "schedule/stage_plan.h"

namespace plait {
namespace {

Expr as_stage(Stages& stages, const char* name, const std::vector<Var>& axes, const Expr& value) {
  stages.tensors.push_back(make_stage(name, axes, value));
  return read(stages.tensors.back(), as_indices(axes));
}

// Those of `axes` and `more` that `value` uses.
std::vector<Var> used_by(const Expr& value, std::vector<Var> axes, const std::vector<Var>& more) {
  axes.insert(axes.end(), more.begin(), more.end());
  std::erase_if(axes, [&](const Var& axis) { return !depends_on(value, axis); });
  return axes;
}

Expr stage_reduction(Stages& stages, const std::vector<Var>& axes, const Expr& reduction,
                     VectorDot dot, const char* name = "acc") {
  const std::vector<Var> reduced = make_axes(lengths_of(reduction->axes), "r");
  Expr term = substitute(reduction->operands[0], pair_up(reduction->axes, as_indices(reduced)));
  if (reduction->op == Op::Add && is_apply(term, Op::Mul)) {
    const bool stays_narrow = dot_terms(term, dot) > 1;
    const auto stage_factor = [&](const char* side, const Expr& factor) {
      const Expr& value = stays_narrow ? factor->operands[0] : factor;
      return cast(factor->dtype, as_stage(stages, side, used_by(value, axes, reduced), value));
    };
    const Expr lhs = stage_factor("lhs", term->operands[0]);
    term = lhs * stage_factor("rhs", term->operands[1]);
  }
  return as_stage(stages, name, axes, reduce(reduction->op, reduced, term));
}

Expr stage_blocks(Stages& stages, const std::vector<Var>& axes, const Expr& total, VectorDot dot) {
  const std::vector<Var> blocks = make_axes(lengths_of(total->axes), "b");
  const Expr term = substitute(total->operands[0], pair_up(total->axes, as_indices(blocks)));
  std::vector<Var> each = axes;
  each.insert(each.end(), blocks.begin(), blocks.end());
  const Expr sum = find_reduction(term);
  const Expr staged = stage_reduction(stages, each, sum, dot, "block");
  return as_stage(stages, "acc", axes, reduce(Op::Add, blocks, replaced(term, sum, staged)));
}

// The sum of `term` along `axis`, which is renamed as the first of a reduction.
Expr sum_along(const Var& axis, const Expr& term) {
  const Var renamed("r0", axis.extent());
  return reduce(Op::Add, {renamed}, substitute(term, {{axis, renamed}}));
}

Expr stage_transform(Stages& stages, const std::vector<Var>& axes, const Expr& transform) {
  const Var column("column", transform->axes[0].extent());
  const Expr across = substitute(transform->operands[0], {{transform->axes[0], column}});
  const Expr& inner = across->operands[1];
  const Var row("row", inner->axes[0].extent());
  const Expr down = substitute(inner->operands[0], {{inner->axes[0], row}});
  std::vector<Var> own = used_by(down->operands[1], axes, {});
  own.insert(own.end(), {column, row});
  const Expr element = as_stage(stages, "element", own, down->operands[1]);
  const Expr sum = sum_along(row, down->operands[0] * element);
  const Expr columns = as_stage(stages, "columns", used_by(sum, axes, {column}), sum);
  return as_stage(stages, "acc", axes, sum_along(column, across->operands[0] * columns));
}

}  // namespace

Stages form_stages(const Nest& nest, VectorDot dot) {
  std::vector<Var> order = nest.axes;
  std::erase_if(order, [](const Var& axis) { return axis.extent() == 1; });
  if (!nest.is_ordered) {
    const Index offset = at_bounds(nest.target.offset);
    std::ranges::stable_sort(order, std::greater{}, [&](const Var& axis) {
      return std::abs(offset.stride(axis).value_or(1));
    });
  }
  const std::vector<Var> axes = make_axes(extents_of(order));
  const Substitution renaming = pair_up(order, as_indices(axes));

  Stages stages{.target = {nest.target.buffer, substitute(nest.target.offset, renaming)},
                .is_ordered = nest.is_ordered};
  for (const Index& condition : nest.domain)
    stages.domain.push_back(substitute(condition, renaming));
  Expr value = substitute(nest.value, renaming);
  if (value->kind == ExprKind::If && std::ranges::all_of(value->indices, &Index::is_checked) &&
      value->operands[1] == load(stages.target.buffer, stages.target.offset)) {
    stages.gate = value->indices;
    value = Expr(value->operands[0]);
  }
  if (const Expr reduction = find_reduction(value)) {
    const Expr staged = is_transform(reduction)   ? stage_transform(stages, axes, reduction)
                        : block_sum_in(reduction) ? stage_blocks(stages, axes, reduction, dot)
                                                  : stage_reduction(stages, axes, reduction, dot);
    value = replaced(value, reduction, staged);
  }
  as_stage(stages, "out", axes, value);
  return stages;
}

}  // namespace plait
