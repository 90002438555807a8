// Computes a tensor again at each of the few places that read it, where it only widens the bytes of
// an input. A cast, a bilinear resize and a normalization are then one pass, in any order.
//
//   f[j] = float(x[j]);  y[i] = f[p(i)] * (1 - w[i]) + f[p(i) + 1] * w[i]
//   =>   y[i] = float(x[p(i)]) * (1 - w[i]) + float(x[p(i) + 1]) * w[i]
//
// Stored, `f` would be four times the size of what it is made from, and a reader that shrinks an
// image would skip most of it.
#include <algorithm>
#include <unordered_map>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// The four pixels of a bilinear resize.
constexpr int64_t kMaxTaps = 4;
// For each element of the producer. An image that grows more is better done one axis at a time.
constexpr double kMaxEvaluations = 8;
constexpr int64_t kMaxNodes = 48;

bool is_dear(const Expr& node) {
  return node->kind == ExprKind::Apply &&
         ((node->op >= Op::Sqrt && node->op <= Op::Cos) || node->op == Op::Pow ||
          node->op == Op::Rem || (node->op == Op::Div && !is_float(node->dtype)));
}

// How many bytes of inputs make an element, or 0 unless that is all that it takes.
int64_t count_taps(const Tensor& tensor) {
  if (tensor->kind != TensorKind::Compute || tensor->body->has_reduce ||
      byte_size(tensor->dtype) == 1 || count_nodes(tensor->body) > kMaxNodes) {
    return 0;
  }
  int64_t taps = 0;
  bool is_cheap = true;
  visit(tensor->body, [&](const Expr& node) {
    is_cheap &= !is_dear(node);
    if (node->kind != ExprKind::Read || node->tensor->kind == TensorKind::Constant) return;
    is_cheap &= node->tensor->kind == TensorKind::Input && byte_size(node->dtype) == 1;
    ++taps;
  });
  return is_cheap ? taps : 0;
}

bool should_inline(const Tensor& producer, const Tensor& consumer) {
  const int64_t taps = count_taps(producer);
  if (taps == 0 || producer->body->depth + consumer->body->depth > kMaxInlinedDepth) return false;
  const std::vector<Expr> elements = reads_of(consumer->body, producer);
  const double evaluations =
      static_cast<double>(elements.size()) * static_cast<double>(consumer->size());
  return taps * std::ssize(elements) <= kMaxTaps &&
         evaluations <= kMaxEvaluations * static_cast<double>(producer->size()) &&
         std::ranges::all_of(elements,
                             [](const Expr& element) { return !!definition_of(element); });
}

}  // namespace

Graph inline_taps(const Graph& graph) {
  std::unordered_map<Tensor, int> readers = count_readers(graph);
  return rewrite(graph, [&](Tensor tensor, const Tensor& original) {
    if (tensor->kind == TensorKind::Compute && !tensor->body->has_reduce) {
      std::vector<Tensor> chosen;
      std::ranges::copy_if(tensor->producers, std::back_inserter(chosen), [&](const Tensor& each) {
        return readers[each] == 1 && should_inline(each, tensor);
      });
      if (!chosen.empty()) {
        tensor = inline_reads(tensor, [&](const Expr& element) {
          return std::ranges::count(chosen, element->tensor) > 0 ? definition_of(element) : Expr();
        });
      }
    }
    readers[tensor] = readers[original];
    return tensor;
  });
}

}  // namespace plait
