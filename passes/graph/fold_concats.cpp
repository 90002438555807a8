// Folds a concatenation into its readers, unless its producers can write straight into it.
//
//   c[i] = i < 4 ? x[i] : y[i - 4];  s = sum(k: c[k])   =>   s = sum(k: k < 4 ? x[k] : y[k - 4])
//
// A tensor has one place, so where several concatenations share a part, the last one keeps it. The
// others fold, and their conditions vanish if the parts then turn out to be neighbours.
#include <ranges>
#include <unordered_set>

#include "analysis/access.h"
#include "analysis/parts.h"
#include "graph/inlining.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

std::unordered_set<Tensor> views_to_fold(const Graph& graph) {
  const std::unordered_set<Tensor> stored = row_major_tensors(graph);
  std::unordered_set<Tensor> placed = stored;
  std::unordered_set<Tensor> folded;
  const std::vector<Tensor> order = topological_order(graph);
  for (const Tensor& tensor : std::views::reverse(order)) {
    const bool is_stored = stored.contains(tensor);
    if (!is_stored && !is_view(tensor)) continue;
    std::unordered_set<Tensor> movable;
    int64_t covered = 0;
    for (const Part& part : find_parts(tensor)) {
      if (!part.tensor->body || is_view(part.tensor) || placed.contains(part.tensor)) continue;
      if (movable.insert(part.tensor).second) covered += part.tensor->size();
    }
    if (is_stored || (covered == tensor->size() && movable.size() > 1)) {
      placed.merge(movable);
    } else if (tensor->producers.size() > 1 || tensor->body->kind == ExprKind::If) {
      folded.insert(tensor);
    }
  }
  return folded;
}

}  // namespace

Graph fold_concats(const Graph& graph) {
  std::unordered_set<Tensor> folded = views_to_fold(graph);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    Tensor result = inline_reads(tensor, [&](const Expr& element) {
      return folded.contains(element->tensor) ? compose_view(element, tensor) : Expr();
    });
    if (folded.contains(original)) folded.insert(result);
    return result;
  });
}

}  // namespace plait
