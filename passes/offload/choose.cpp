// The longest candidate that matches wins, unless a shorter one saves copying an operand.
#include "offload/choose.h"

#include <algorithm>
#include <ranges>

#include "analysis/access.h"
#include "analysis/decompose.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

// Conditions are left out, since one that would cut the domain in two would end the search.
Piece split_axes(const std::vector<Var>& axes, const Expr& value) {
  Piece piece = decompose(axes, find_all(value, ExprKind::Read), 1).front();
  piece.exprs = {substitute(value, pair_up(axes, piece.point))};
  return piece;
}

Choice linearize(const Candidate& candidate, const std::function<Expr(const Expr&)>& with_loads) {
  const Tensor& tensor = candidate.chain.back();
  const Piece piece = split_axes(tensor->axes, candidate.value);
  const Expr linear = rewrite(piece.exprs[0], [](const Expr& node) {
    if (node->kind != ExprKind::Reduce) return node;
    const Piece terms = split_axes(node->axes, node->operands[0]);
    return reduce(node->op, terms.vars, terms.exprs[0]);
  });
  Choice choice{
      candidate,
      {piece.vars, flatten(piece.point, tensor->shape), linear, with_loads, candidate.is_output}};
  for (size_t axis = 0; axis < piece.point.size(); ++axis) {
    choice.problem.parts.push_back(piece.point[axis].vars());
    for (const auto& [coefficient, atom] : piece.point[axis].terms()) {
      choice.to_tensor.emplace_back(
          atom->var, floor_mod(floor_div(tensor->axes[axis], coefficient), atom->var.extent()));
    }
  }
  return choice;
}

}  // namespace

std::optional<Choice> choose(const Accelerator& accelerator, const Tensor& anchor,
                             const std::vector<Candidate>& candidates,
                             const std::function<Expr(const Expr&)>& with_loads, Misses& misses) {
  std::optional<Choice> best;
  for (const Candidate& candidate : std::views::reverse(candidates)) {
    if (best && best->match.copied_operands == 0) break;
    Choice choice = linearize(candidate, with_loads);
    for (size_t i = 0; i < misses.size(); ++i) {
      const Primitive& primitive = accelerator.primitives[i];
      if (primitive.result().body->has_reduce != anchor->body->has_reduce) continue;
      try {
        Match found = match(primitive, choice.problem);
        if (choice.match.primitive == nullptr || found.cost() < choice.match.cost())
          choice.match = std::move(found);
      } catch (const Miss& reason) {
        misses[i].add(reason);
      }
    }
    if (choice.match.primitive == nullptr) continue;
    if (!best || choice.match.copied_operands < best->match.copied_operands)
      best = std::move(choice);
  }
  return best;
}

}  // namespace plait::accelerator
