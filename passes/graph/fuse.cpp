// Inlines a tensor into its only reader, wherever that computes no element twice.
//
//   c[i, j] = sum(k: a[i, k] * w[k, j]);  d[i, j] = c[i, j] + bias[j];  y[i, j] = max(d[i, j], 0)
//   =>   y[i, j] = max(sum(k: a[i, k] * w[k, j]) + bias[j], 0)
//
// Tensors are visited producers first, so element-wise work joins the reduction before it, as an
// epilogue, in preference to the one after it.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/access.h"
#include "analysis/decompose.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// Where a consumer's body reads one producer.
struct Use {
  Expr element;
  bool is_only_element = true;
  bool in_reduction = false;
  bool under_condition = false;  // Or inside an index.
};

std::unordered_map<Tensor, Use> find_uses(const Expr& body) {
  std::unordered_map<Tensor, Use> uses;
  std::unordered_set<Digest, Digest::Hash> conditional;
  std::vector<Expr> nodes;
  visit(body, [&](const Expr& node) { nodes.push_back(node); });
  const auto mark = [&](const Expr& node) { conditional.insert(node->digest); };
  // Users come before their operands in this order.
  std::ranges::reverse(nodes);
  for (const Expr& node : nodes) {
    const bool is_conditional = conditional.contains(node->digest);
    if (is_conditional || node->kind == ExprKind::If) std::ranges::for_each(node->operands, mark);
    for (const Index& index : node->indices) visit(index, mark);
    if (node->kind != ExprKind::Read) continue;
    Use& use = uses[node->tensor];
    use.is_only_element = !use.element;
    use.element = node;
    use.under_condition |= is_conditional;
  }
  if (const Expr reduction = find_reduction(body)) {
    for (const Expr& node : find_all(reduction, ExprKind::Read)) {
      uses[node->tensor].in_reduction = true;
    }
  }
  return uses;
}

// Whether different values of the variables in `element` always read different elements.
bool reads_each_once(const Expr& element) {
  if (std::ranges::all_of(element->indices, is_injective)) return true;
  if (is_injective(flatten(element->indices, element->tensor->shape))) return true;
  int64_t points = 1;
  for (const Var& var : element->vars) {
    if (points > element->tensor->size() / std::max<int64_t>(var.extent(), 1)) return false;
    points *= var.extent();
  }
  return true;
}

bool uses_all(const Expr& element, const std::vector<Var>& axes) {
  return std::ranges::all_of(
      axes, [&](const Var& axis) { return axis.extent() == 1 || depends_on(element, axis); });
}

// A register tile needs subscripts that are linear, at least once the axes are split.
bool can_tile(const Tensor& consumer, const Expr& element) {
  const Piece piece = decompose(consumer->axes, {element}, 1).front();
  return std::ranges::all_of(piece.exprs[0]->indices, &Index::is_affine);
}

// A factor of a contraction is read many times, but the scheduler computes it for a whole tile at
// once, into scratch that stays in cache.
bool is_staged_factor(const Expr& reduction, const Expr& element) {
  constexpr int64_t kMaxDepth = 2048;
  // More are walked panel by panel, and the factor would be computed again for each.
  constexpr int64_t kMaxWeights = int64_t{128} << 10;
  if (!is_contraction(reduction) || element_count(extents_of(reduction->axes)) > kMaxDepth) {
    return false;
  }
  const std::vector<Expr>& factors = term_of(reduction).value->operands;
  const auto is_weights = [](const Expr& factor) {
    return is_constant(factor) && element_count(extents_of(factor->vars)) <= kMaxWeights;
  };
  return std::ranges::count(factors, element) == 1 && std::ranges::any_of(factors, is_weights) &&
         uses_all(element, reduction->axes);
}

bool should_inline(const Tensor& consumer, const Use& use, bool is_full) {
  const Expr& element = use.element;
  const Tensor& producer = element->tensor;
  if (producer->kind != TensorKind::Compute || !use.is_only_element || !reads_each_once(element) ||
      producer->body->depth + consumer->body->depth > kMaxInlinedDepth) {
    return false;
  }
  if (producer->body->has_reduce) {
    return !is_full && !use.under_condition && uses_all(element, consumer->axes) &&
           can_tile(consumer, element);
  }
  if (!use.in_reduction) return uses_all(element, consumer->axes);
  const Expr reduction = find_reduction(consumer->body);
  if (uses_all(element, consumer->axes) && uses_all(element, reduction->axes)) return true;
  return !use.under_condition && !is_view(producer) && is_staged_factor(reduction, element);
}

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : stored_(row_major_tensors(graph)), readers_(count_readers(graph)) {}

  Tensor fuse_into(Tensor tensor, const Tensor& original) {
    const int readers = readers_[original];
    // A view that computed would have to be stored, where now it can still be folded.
    if (tensor->body && (stored_.contains(original) || !is_view(tensor))) {
      for (Tensor before; tensor != before;) {
        before = tensor;
        tensor = inline_producers(tensor);
      }
    }
    readers_[tensor] = readers;
    return tensor;
  }

 private:
  Tensor inline_producers(const Tensor& consumer) {
    std::unordered_map<Tensor, Use> uses = find_uses(consumer->body);
    // Only what an Update writes takes part, not where it writes.
    uses.erase(consumer->base);
    for (const Index& index : consumer->destination) {
      visit(index, [&](const Expr& node) { uses.erase(node->tensor); });
    }
    std::unordered_set<Tensor> sources(consumer->producers.begin(), consumer->producers.end());
    std::unordered_map<Tensor, Expr> definitions;
    std::vector<Tensor> shared;
    // A kernel has one reduction, and an Update none.
    bool is_full = consumer->body->has_reduce || consumer->base;
    for (const Tensor& producer : consumer->producers) {
      if (!uses.contains(producer) || reads_base_of(producer, consumer)) continue;
      const Use& use = uses.at(producer);
      if (readers_[producer] != 1 || !should_inline(consumer, use, is_full)) continue;
      const Expr definition = definition_of(use.element);
      if (!definition) continue;
      definitions[producer] = definition;
      is_full |= definition->has_reduce;
      for (const Tensor& source : producer->producers) {
        if (!sources.insert(source).second) shared.push_back(source);
      }
    }
    if (definitions.empty()) return consumer;
    for (const Tensor& source : shared) --readers_[source];
    return inline_reads(consumer,
                        [&](const Expr& element) { return definitions[element->tensor]; });
  }

  std::unordered_set<Tensor> stored_;
  std::unordered_map<Tensor, int> readers_;
};

}  // namespace

Graph fuse(const Graph& graph) {
  Fuser fuser(graph);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    return fuser.fuse_into(tensor, original);
  });
}

}  // namespace plait
