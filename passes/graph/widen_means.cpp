// Takes a mean in float64 where it is subtracted, as in a normalization.
//
//   s = sum(k: x[k]);  m = s / n;  d[i] = x[i] - m
//   =>  s = sum(k: float64(x[k]));  m = float32(s / n)
//
// The difference may be far smaller than the mean, and is then divided by its own deviation. On a
// flat image, one unit in the mean's last place would become all of the result. In float64 the mean
// of equal values is that value.
#include <unordered_set>

#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

bool is_computed(const Tensor& tensor) { return tensor && tensor->kind == TensorKind::Compute; }

// The number of terms, if that is what `mean` divides by. With none, it may divide by 1.
std::optional<Index> divisor_of(const Tensor& mean) {
  const Index count = lengths_of(mean->body->operands[0]->tensor->body->axes).count();
  for (const Index& divisor : {count, max(count, 1)}) {
    if (mean->body->operands[1] == cast(DType::Float32, index_value(divisor))) return divisor;
  }
  return std::nullopt;
}

bool is_mean(const Tensor& tensor) {
  if (!is_computed(tensor) || tensor->dtype != DType::Float32 || !is_apply(tensor->body, Op::Div))
    return false;
  const Tensor& total = tensor->body->operands[0]->tensor;
  return is_computed(total) && total->body->kind == ExprKind::Reduce &&
         total->body->op == Op::Add && divisor_of(tensor);
}

Tensor under_views(Tensor tensor) {
  while (is_computed(tensor) && tensor->body->tensor) tensor = Tensor(tensor->body->tensor);
  return tensor;
}

Tensor widened(const Tensor& mean) {
  const Expr& element = mean->body->operands[0];
  const Expr& sum = element->tensor->body;
  const Tensor total = with_body(
      element->tensor, reduce(Op::Add, sum->axes, cast(DType::Float64, sum->operands[0])));
  const Expr quotient = read(total, element->indices) /
                        cast(DType::Float64, index_value(divisor_of(mean).value_or(1)));
  return with_body(mean, cast(DType::Float32, quotient));
}

}  // namespace

Graph widen_means(const Graph& graph) {
  std::unordered_set<Tensor> subtracted;
  for (const Tensor& tensor : topological_order(graph)) {
    if (!tensor->body) continue;
    visit(tensor->body, [&](const Expr& node) {
      if (!is_apply(node, Op::Sub)) return;
      for (const Expr& operand : node->operands) {
        if (const Tensor source = under_views(operand->tensor); is_mean(source))
          subtracted.insert(source);
      }
    });
  }
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    return subtracted.contains(original) ? widened(tensor) : tensor;
  });
}

}  // namespace plait
