// Gives each reduction a tensor of its own, over the variables that it uses.
//
//   y[i, j] = x[i, j] / sum(k: x[i, k])   =>   s[i] = sum(k: x[i, k]);  y[i, j] = x[i, j] / s[i]

#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

bool holds_reduction(const Expr& expr) { return !find_all(expr, ExprKind::Reduce).empty(); }

// The reductions in `expr` made to contribute only where `conditions` are `wanted`, so that they
// stay in bounds when they leave the If that guards them.
Expr carry_guard(const Expr& expr, const Conditions& conditions, bool wanted) {
  return rewrite(expr, [&](const Expr& node) {
    if (node->kind != ExprKind::Reduce) return node;
    std::vector<Var> axes;  // Fresh, since the conditions may use the same ones.
    for (const Var& axis : node->axes) axes.emplace_back(axis.name(), axis.length());
    const Expr term = substitute(node->operands[0], pair_up(node->axes, as_indices(axes)));
    const Expr nothing = literal(identity_of(node->op, node->dtype));
    return reduce(node->op, axes,
                  if_then_else(conditions, wanted ? term : nothing, wanted ? nothing : term));
  });
}

Expr guard_reductions(const Expr& node) {
  if (node->kind != ExprKind::If || !holds_reduction(node)) return node;
  return if_then_else(node->indices, carry_guard(node->operands[0], node->indices, true),
                      carry_guard(node->operands[1], node->indices, false));
}

Tensor isolate(const Tensor& tensor) {
  if (!tensor->body) return tensor;
  const bool never_runs = element_count(extents_of(tensor->axes)) == 0;
  const ExprRewriter hoist = [&](const Expr& node) {
    if (node->kind != ExprKind::Reduce) return node;
    // On its own it would run, and nothing has shown that it stays in bounds.
    if (never_runs) return literal(node->dtype, 0);
    return read(compute(tensor->name, node->vars, node, tensor->tag), as_indices(node->vars));
  };
  const auto isolated = [&](const auto& part) {
    return rewrite(rewrite(part, guard_reductions), hoist);
  };
  TensorNode node = *tensor;
  if (node.kind == TensorKind::Compute && node.body->kind == ExprKind::Reduce) {
    node.body = rebuild(node.body, {isolated(node.body->operands[0])}, {});
  } else {
    node.body = isolated(node.body);
  }
  for (Index& index : node.destination) index = isolated(index);
  const bool is_same = node.body == tensor->body && node.destination == tensor->destination;
  return is_same ? tensor : make_tensor(std::move(node));
}

}  // namespace

Graph isolate_reductions(const Graph& graph) {
  return rewrite(graph, [](const Tensor& tensor, const Tensor&) { return isolate(tensor); });
}

}  // namespace plait
