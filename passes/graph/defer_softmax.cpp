// Spares a softmax its divisions and its subnormal results, where it only weights a sum, as it does
// in attention.
//
//   e[j] = exp(x[j] - max(k: x[k]));  p[j] = e[j] / sum(k: e[k])
//   =>  r = 1 / sum(k: e[k]);  p[j] = e[j] * r
//
// The division cannot wait until after the weighted sum: the `e` add up to as many as there are, so
// that sum would overflow where the true one does not. A weight that would be subnormal is made 0.
// A mask leaves many of those, and each operation on one costs some x86 CPUs over a hundred cycles.
#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "analysis/access.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

constexpr double kLeastExponent = -87.34;  // Just under the logarithm of the least normal float.
// The reciprocal is this much too large, so that a weight is still normal when it is tested.
constexpr double kHeadroom = 0x1p40;

// Whether `statistic` reads the `reducer` of `element` along `axis`.
bool is_statistic(const Expr& statistic, Op reducer, const Expr& element, const Var& axis) {
  if (!statistic->tensor || statistic->tensor->kind != TensorKind::Compute) return false;
  const Expr definition = definition_of(statistic);
  return definition && definition->kind == ExprKind::Reduce && definition->op == reducer &&
         definition->axes.size() == 1 && definition->axes[0].length() == axis.length() &&
         !depends_on(statistic, axis) &&
         substitute(definition->operands[0], {{definition->axes[0], axis}}) == element;
}

// The exponentials, if `tensor` is a float32 softmax.
Tensor exponentials_of(const Tensor& tensor) {
  const Expr& body = tensor->body;
  if (tensor->kind != TensorKind::Compute || tensor->dtype != DType::Float32 ||
      !is_apply(body, Op::Div))
    return nullptr;
  const Expr& element = body->operands[0];
  if (!element->tensor || element->tensor->kind != TensorKind::Compute) return nullptr;
  const Expr power = definition_of(element);
  if (!power || !is_apply(power, Op::Exp) || !is_apply(power->operands[0], Op::Sub)) return nullptr;
  const std::vector<Expr>& shifted = power->operands[0]->operands;
  const auto is_normalized = [&](const Var& axis) {
    return is_statistic(body->operands[1], Op::Add, element, axis) &&
           is_statistic(shifted[1], Op::Max, shifted[0], axis);
  };
  return is_apply(element->tensor->body, Op::Exp) &&
                 std::ranges::any_of(tensor->axes, is_normalized)
             ? element->tensor
             : nullptr;
}

// The softmax that is a factor of the tensor's contraction, or null.
Tensor weights_of(const Tensor& tensor) {
  const Expr sum = tensor->body ? find_reduction(tensor->body) : Expr();
  if (!sum || !is_contraction(sum)) return nullptr;
  for (const Expr& factor : term_of(sum).value->operands) {
    if (factor->tensor && exponentials_of(factor->tensor)) return factor->tensor;
  }
  return nullptr;
}

Expr number(double value) { return literal(DType::Float32, value); }

Expr flushed_exponential(const Expr& exponent) {
  const Expr vanishes = apply(Op::Less, exponent, number(kLeastExponent));
  return select(vanishes, number(0), apply(Op::Exp, select(vanishes, number(0), exponent)));
}

Expr flushed_weight(const Expr& power, const Expr& reciprocal) {
  const Expr large = power * reciprocal;
  const Expr vanishes =
      apply(Op::Less, large, number(kHeadroom * std::numeric_limits<float>::min()));
  return select(vanishes, number(0), large) * number(1 / kHeadroom);
}

}  // namespace

Graph defer_softmax(const Graph& graph) {
  std::unordered_map<Tensor, int> readers = count_readers(graph);
  std::unordered_set<Tensor> exponentials;
  std::unordered_set<Tensor> totals;
  std::unordered_set<Tensor> softmaxes;
  for (const Tensor& tensor : topological_order(graph)) {
    const Tensor weights = weights_of(tensor);
    if (!weights) continue;
    const Tensor powers = exponentials_of(weights);
    const Tensor& total = weights->body->operands[1]->tensor;
    if (readers[weights] > 1 || readers[total] > 1 || readers[powers] > 2) continue;
    exponentials.insert(powers);
    totals.insert(total);
    softmaxes.insert(weights);
  }
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    const Expr& body = tensor->body;
    if (exponentials.contains(original))
      return with_body(tensor, flushed_exponential(body->operands[0]));
    if (totals.contains(original)) return with_body(tensor, number(kHeadroom) / body);
    if (!softmaxes.contains(original)) return tensor;
    return with_body(tensor, flushed_weight(body->operands[0], body->operands[1]));
  });
}

}  // namespace plait
