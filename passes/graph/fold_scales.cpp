// Moves a constant scale after a contraction into its weights, as batch normalization allows.
//
//   (sum(k: x[k] * w[o, k]) + b[o]) * s[o] + t[o]   =>   sum(k: x[k] * w'[o, k]) + b'[o]
//
// The scale stays where it is if a weight or the bias would leave the range of its type, or if a
// filter is whole numbers, whose sums are exact only as they stand.
#include "graph/fold_scales.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/constant_operands.h"
#include "graph/filters.h"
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
  const Expr scaled = table(weights->tensor->name, axes_in_order(weights), weights * affine.scale);
  const Expr sum = reduce(Op::Add, affine.reduction->axes, affine.product.varying * scaled);
  return affine.bias ? sum + table(name + ".bias", affine.bias->vars, affine.bias) : sum;
}

// The largest part of `body` that is a scaled sum.
std::optional<std::pair<Expr, Affine>> find_scaled(const Expr& body) {
  std::optional<std::pair<Expr, Affine>> found;
  if (!body || !body->has_reduce) return found;
  visit(body, [&](const Expr& node) {
    if (std::optional<Affine> affine = match(node); affine && affine->scale)
      found.emplace(node, std::move(*affine));
  });
  return found;
}

// Each filter's scale, or NaN where its bias is not finite.
Tensor scales_of(const Affine& affine) {
  const VarSet own = own_axes(affine.product.constant, affine.reduction->axes);
  const Expr zero = literal(affine.scale->dtype, 0);
  return compute("scales", own, affine.bias ? affine.scale + (affine.bias * zero) : affine.scale);
}

template <class Float>
bool stay_in_range(const std::vector<double>& filter, double scale) {
  constexpr double kLeast = std::numeric_limits<Float>::min();
  bool stay = true;
  for (const double weight : filter) {
    const double scaled = std::abs(weight * scale);
    stay &= scaled <= std::numeric_limits<Float>::max() &&
            (scaled >= kLeast || std::abs(weight) < kLeast || scale == 0);
  }
  return stay;
}

bool is_harmless(const Affine& affine, const Array& scales) {
  std::optional<Filters> filters = Filters::of(affine.product.constant, affine.reduction->axes);
  if (!filters) return false;
  const auto check = scales.dtype == DType::Float32 ? stay_in_range<float> : stay_in_range<double>;
  for (size_t k = 0; k < filters->size(); ++k) {
    const std::vector<double>& filter = filters->values(k);
    if (!check(filter, scales.get(static_cast<int64_t>(k)).as_float()) || is_whole(filter))
      return false;
  }
  return true;
}

Expr fold_in(const Expr& body, const std::string& name, const Tabulator& table) {
  const auto found = find_scaled(body);
  if (!found) return body;
  const Expr result = replaced(body, found->first, fold(found->second, name, table));
  // If the unscaled sum is used too, this would compute it twice.
  return find_all(result, ExprKind::Reduce).size() == 1 ? result : body;
}

}  // namespace

Expr with_scale_in_weights(const Expr& body) {
  return fold_in(body, "", [](const auto&, const auto&, const Expr& value) { return value; });
}

Graph fold_scales(const Graph& graph, const Evaluator& evaluate) {
  Graph pending;
  std::unordered_map<Tensor, std::pair<Affine, size_t>> candidates;
  for (const Tensor& tensor : topological_order(graph)) {
    const auto found = find_scaled(tensor->body);
    if (!found) continue;
    const Affine& affine = found->second;
    candidates[tensor] = {affine, pending.outputs.size()};
    pending.outputs.push_back({std::to_string(candidates.size()), scales_of(affine)});
  }
  const std::vector<Array> scales = evaluate(pending);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    const auto found = candidates.find(original);
    if (found == candidates.end() ||
        !is_harmless(found->second.first, scales[found->second.second]))
      return tensor;
    return with_body(tensor, fold_in(tensor->body, tensor->name, tabulate));
  });
}

}  // namespace plait
