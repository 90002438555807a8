// Folds each reshape, transpose, slice, broadcast and pad into the subscripts of its readers.
//
//   b[i, j] = a[4*i + j];  c[i] = sum(k: b[k, i])   =>   c[i] = sum(k: a[4*k + i])
//
// A concatenation folds only into other concatenations. Its readers wait for fold_concats, which
// may find that its parts can be written side by side instead.
#include <unordered_set>

#include "analysis/access.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {

Graph compose_views(const Graph& graph) {
  std::unordered_set<Tensor> plain_views;
  std::unordered_set<Tensor> concats;
  const auto has_several_sources = [](const Tensor& tensor) {
    return find_all(tensor->body, ExprKind::Read).size() > 1;
  };
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) {
    const bool is_concat = is_view(tensor) && has_several_sources(tensor);
    Tensor composed = inline_reads(tensor, [&](const Expr& element) {
      const bool folds =
          plain_views.contains(element->tensor) || (is_concat && concats.contains(element->tensor));
      return folds ? compose_view(element, tensor) : Expr();
    });
    if (is_view(composed)) (has_several_sources(composed) ? concats : plain_views).insert(composed);
    return composed;
  });
}

}  // namespace plait
