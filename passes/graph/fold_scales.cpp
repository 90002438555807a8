// Moves a constant scale after a contraction into its weights, as batch normalization allows.
//
//   (sum(k: x[k] * w[o, k]) + b[o]) * s[o] + t[o]   =>   sum(k: x[k] * w'[o, k]) + b'[o]
#include "graph/fold_scales.h"

#include <algorithm>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/constant_operands.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// sum(x * weights) + bias, where either of `scale` and `bias` may be null.
struct Affine {
  Expr reduction;
  Operands product;
  Expr scale, bias;
};

std::optional<Affine> match(const Expr& expr) {
  if (!expr->has_reduce || !is_float(expr->dtype)) return std::nullopt;
  if (expr->kind == ExprKind::Reduce) {
    const std::optional<Operands> product = split_constant(expr->operands[0], Op::Mul);
    if (expr->op != Op::Add || !product || product->constant->kind != ExprKind::Read ||
        !std::ranges::all_of(product->constant->indices, is_injective)) {
      return std::nullopt;
    }
    return Affine{expr, *product};
  }
  const bool scales = is_apply(expr, Op::Mul);
  const std::optional<Operands> split = split_constant(expr, scales ? Op::Mul : Op::Add);
  std::optional<Affine> affine = split ? match(split->varying) : std::nullopt;
  if (!split || !affine || !spans(affine->product.constant, split->constant)) return std::nullopt;
  const Expr& operand = split->constant;
  if (scales) {
    affine->scale = affine->scale ? affine->scale * operand : operand;
    if (affine->bias) affine->bias = affine->bias * operand;
  } else {
    affine->bias = affine->bias ? affine->bias + operand : operand;
  }
  return affine;
}

using Tabulator = std::function<Expr(const std::string&, const std::vector<Var>&, const Expr&)>;

Expr fold(const Affine& affine, const std::string& name, const Tabulator& table) {
  const Expr& weights = affine.product.constant;
  std::vector<Var> axes;  // In the weights' own order, so that scaling them is one linear pass.
  for (const Index& index : weights->indices) {
    for (const Var& var : index.vars()) {
      if (!contains(axes, var)) axes.push_back(var);
    }
  }
  const Expr scaled = table(weights->tensor->name, axes, weights * affine.scale);
  const Expr sum = reduce(Op::Add, affine.reduction->axes, affine.product.varying * scaled);
  return affine.bias ? sum + table(name + ".bias", affine.bias->vars, affine.bias) : sum;
}

Expr fold_in(const Expr& body, const std::string& name, const Tabulator& table) {
  if (!body || !body->has_reduce) return body;
  Expr outermost;
  std::optional<Affine> found;
  visit(body, [&](const Expr& node) {
    if (std::optional<Affine> affine = match(node); affine && affine->scale) {
      outermost = node;
      found = std::move(affine);
    }
  });
  if (!found) return body;
  const Expr result = replaced(body, outermost, fold(*found, name, table));
  // If the unscaled sum is used too, this would compute it twice.
  return find_all(result, ExprKind::Reduce).size() == 1 ? result : body;
}

}  // namespace

Expr with_scale_in_weights(const Expr& body) {
  return fold_in(body, "", [](const auto&, const auto&, const Expr& value) { return value; });
}

Graph fold_scales(const Graph& graph) {
  return rewrite(graph, [](const Tensor& tensor, const Tensor&) {
    return with_body(tensor, fold_in(tensor->body, tensor->name, tabulate));
  });
}

}  // namespace plait
