// Gives each nest the fewest axes on which its offsets are linear and it has no conditions.
//
//   i in [0, 2), j in [0, 7):  y[7*i + j] = j < 4 ? a[4*i + j] : b[3*i + j - 4]
//   =>  i in [0, 2), j in [0, 4):  y[7*i + j] = a[4*i + j]
//       i in [0, 2), j in [0, 3):  y[7*i + j + 4] = b[3*i + j]
//
// Axes that are contiguous in every operand merge, so a 1x1 convolution is a matrix product.
#include <algorithm>

#include <numeric>
#include "analysis/access.h"
#include "analysis/decompose.h"
#include "analysis/parts.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/nest.h"

namespace plait {
namespace {

std::vector<Index> indices_in(const Piece& piece) {
  std::vector<Index> indices;
  for (const Expr& expr : piece.exprs) {
    std::ranges::move(indices_in(expr), std::back_inserter(indices));
  }
  return indices;
}

// Merging is always right. It helps if it adds no division.
bool merges_freely(const std::vector<Index>& indices, const Substitution& merging) {
  const Var& outer = merging[0].first;
  const Var& inner = merging[1].first;
  const auto is_linear = [&](const Index& index) {
    return index.stride(outer) && index.stride(inner);
  };
  if (std::ranges::all_of(indices, is_linear)) {
    return std::ranges::all_of(indices, [&](const Index& index) {
      return index.stride(outer) == index.stride(inner).value_or(0) * inner.extent();
    });
  }
  int added = 0;
  for (const Index& index : indices) {
    added += count_nonlinear(substitute(index, merging)) - count_nonlinear(index);
  }
  return added < 0;
}

bool merge_one_pair(Piece& piece) {
  const std::vector<Index> indices = indices_in(piece);
  for (const Var& outer : piece.vars) {
    for (Var& inner : piece.vars) {
      if (outer == inner) continue;
      const Var merged(inner.name(), outer.extent() * inner.extent());
      const Substitution merging{{outer, floor_div(merged, inner.extent())},
                                 {inner, floor_mod(merged, inner.extent())}};
      if (!merges_freely(indices, merging)) continue;
      for (Expr& expr : piece.exprs) expr = substitute(expr, merging);
      inner = merged;
      std::erase(piece.vars, merging[0].first);
      return true;
    }
  }
  return false;
}

Piece merged(Piece piece) {
  while (merge_one_pair(piece)) {
  }
  return piece;
}

// A reduction has one accumulator, so its axes are split only where that leaves one piece.
// partition_loops cuts the rest.
Expr with_linear_axes(const Expr& node) {
  if (node->kind != ExprKind::Reduce) return node;
  std::vector<Var> axes, fixed;
  std::ranges::partition_copy(node->axes, std::back_inserter(axes), std::back_inserter(fixed),
                              &Var::is_free);
  const Piece piece = merged(decompose(fixed, node->operands, 1).front());
  if (!axes.empty() && piece.vars == fixed) return node;
  std::ranges::copy(piece.vars, std::back_inserter(axes));
  return reduce(node->op, axes, piece.exprs[0]);
}

// An axis that the domain ends may have any room. With whole periods, it needs no piece for the
// rest.
void round_up_free_axes(Piece& piece, const Conditions& domain) {
  for (Var& axis : piece.vars) {
    const auto ends = [&](const Index& condition) {
      return condition.stride(axis).value_or(0) < 0 &&
             substitute(condition, {{axis, axis.extent()}}).range().max < 0;
    };
    if (std::ranges::none_of(domain, ends)) continue;
    int64_t period = 1;
    for (const Index& index : indices_in(piece)) {
      for_each_atom(index, [&](const AtomNode& atom) {
        if (atom.left == axis && atom.bound > 0) period = std::lcm(period, atom.bound);
        period = std::min(period, axis.extent());
      });
    }
    const Var longer(axis.name(), round_up(axis.extent(), period));
    for (Expr& expr : piece.exprs) expr = substitute(expr, {{axis, longer}});
    axis = longer;
  }
}

void split_into(const Nest& nest, std::vector<Nest>& nests) {
  if (nest.is_ordered || (nest.value->kind == ExprKind::If && is_fallback(nest.value->indices))) {
    nests.push_back(nest);
    return;
  }
  Piece whole{.vars = nest.axes, .exprs = {index_value(nest.target.offset), nest.value}};
  std::erase_if(whole.vars, [](const Var& axis) { return axis.extent() == 1; });
  std::ranges::transform(nest.domain, std::back_inserter(whole.exprs), index_value);
  round_up_free_axes(whole, nest.domain);
  whole = merged(std::move(whole));
  for (const Piece& cut : decompose(whole.vars, whole.exprs, piece_limit(nest.value))) {
    const Piece piece = merged(cut);
    Conditions conditions;
    for (const Expr& condition : std::span(piece.exprs).subspan(2))
      conditions.push_back(to_index(condition, 0));
    const std::optional<Conditions> domain = undecided(conditions);
    if (!domain) continue;
    nests.push_back({.axes = piece.vars,
                     .target = {nest.target.buffer, to_index(piece.exprs[0], 0)},
                     .value = rewrite(piece.exprs[1], with_linear_axes),
                     .scopes = nest.scopes,
                     .tensor = nest.tensor,
                     .domain = *domain});
  }
}

}  // namespace

GroupedProgram split_domains(GroupedProgram program) {
  for (Group& group : program.groups) {
    std::vector<Nest> nests;
    for (const Nest& nest : group.nests) split_into(nest, nests);
    group.nests = std::move(nests);
  }
  return program;
}

}  // namespace plait
