//   s = sum(..);  y = tanh(s + b)   =>   sum(..),  sum(..) + b,  tanh(sum(..) + b)
#include "offload/candidates.h"

#include <algorithm>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/fold_scales.h"
#include "graph/inlining.h"
#include "offload/other_forms.h"
#include "offload/whole_softmax.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

constexpr size_t kMaxChain = 16;
constexpr int kMaxTermLevels = 3;

// The nodes through which every use of `element` goes, innermost first.
std::vector<Expr> dominators(const Expr& body, const Expr& element) {
  std::vector<Expr> nodes;
  visit(body, [&](const Expr& node) {
    if (node == element || !holds(node, element)) return;
    const Expr other = read(placeholder("", node->dtype, {}), {});
    if (!holds(replaced(body, node, other), element)) nodes.push_back(node);
  });
  return nodes.empty() ? std::vector{body} : nodes;
}

Expr table(const Tensor& tensor, const char* name) {
  const std::vector<int64_t>& values = tensor->tag.attributes.at(name);
  // A graph that was saved without the axis has its channels last.
  const auto axis = tensor->tag.attributes.find("axis");
  const size_t channel =
      axis == tensor->tag.attributes.end() ? tensor->axes.size() - 1 : axis->second.at(0);
  return kept_number(name, values, values.size() > 1 ? Index(tensor->axes.at(channel)) : Index(0));
}

// The body of a layer's requantization is fitted to its numbers. This is the general form.
Expr general_requantization(const Tensor& tensor, const Expr& biased) {
  const auto number = [&](const char* name, size_t position) {
    return literal(Scalar::from_int(DType::Int32, tensor->tag.attributes.at(name).at(position)));
  };
  const Expr scaled = requantize(biased, table(tensor, "multiplier"), table(tensor, "shift"));
  const Expr floored = apply(Op::Max, scaled + number("zero_point", 0), number("range", 0));
  return cast(tensor->dtype, apply(Op::Min, floored, number("range", 1)));
}

}  // namespace

Candidates::Candidates(const Graph& graph, const Accelerator& accelerator,
                       const Evaluator& evaluate, bool folds_scales)
    : evaluate_(evaluate), folds_scales_(folds_scales) {
  for (const Primitive& primitive : accelerator.primitives) {
    const Expr reduction = find_reduction(primitive.result().body);
    if (!reduction) continue;
    for (const Expr& node : find_all(reduction, ExprKind::Apply)) term_ops_.insert(node->op);
  }
  for (const Output& output : graph.outputs) readers_[output.tensor].emplace_back();
  for (const Tensor& tensor : topological_order(graph)) {
    for (const Tensor& producer : tensor->producers) readers_[producer].push_back(tensor);
  }
}

// If one element-wise tensor reads each element once, and nothing else reads any.
Expr Candidates::only_read_of(const Tensor& tensor) const {
  const std::vector<Tensor>& readers = readers_.at(tensor);
  const Tensor& reader = readers[0];
  if (readers.size() != 1 || !reader || is_claimed(reader) || reader->kind != TensorKind::Compute ||
      reader->body->has_reduce || reader->size() != tensor->size()) {
    return {};
  }
  const std::vector<Expr> elements = reads_of(reader->body, tensor);
  if (elements.size() != 1) return {};
  bool is_plain = element_count(extents_of(elements[0]->vars)) == tensor->size();
  visit(reader->body, [&](const Expr& node) {
    is_plain &= std::ranges::none_of(node->indices, &Index::is_checked) &&
                (node->kind != ExprKind::If || !holds(node, elements[0]));
  });
  return is_plain ? elements[0] : Expr();
}

// One more level of the element-wise work before a reduction, as far as some primitive's term has
// it.
Tensor Candidates::with_term_inlined(const Tensor& anchor) const {
  return inline_reads(anchor, [&](const Expr& element) {
    const Tensor& producer = element->tensor;
    if (producer->kind != TensorKind::Compute || is_claimed(producer)) return Expr();
    bool is_plain = true;
    visit(producer->body, [&](const Expr& node) {
      is_plain &= node->kind == ExprKind::Apply
                      ? term_ops_.contains(node->op)
                      : node->kind == ExprKind::Cast || node->operands.empty();
    });
    return is_plain ? definition_of(element) : Expr();
  });
}

// `start` is `anchor`, perhaps with more inlined.
std::vector<Candidate> Candidates::extend(const Tensor& anchor, const Tensor& start) const {
  std::vector<Candidate> candidates;
  Candidate next{{anchor}};
  const auto add = [&](const Expr& part, const Expr& value) {
    const Tensor& last = next.chain.back();
    next.part = part;
    next.value = value;
    if (part == last->body) add_ops(last == anchor ? start : last, next.ops);
    next.is_output = part == last->body && std::ranges::count(readers_.at(last), nullptr) > 0;
    if (const Expr folded = folds_scales_ ? with_scale_in_weights(value) : value; folded != value) {
      candidates.emplace_back(next).value = folded;
    }
    candidates.push_back(next);
  };
  add(anchor->body, start->body);
  if (const Expr general = general_formula(anchor, evaluate_)) add(anchor->body, general);
  while (next.chain.size() < kMaxChain) {
    const Tensor last = next.chain.back();
    const Expr element = only_read_of(last);
    if (!element) break;
    const Tensor& reader = readers_.at(last)[0];
    if (next.value->depth + reader->body->depth > 2 * kMaxInlinedDepth) break;
    const Expr inlined = substitute(next.value, pair_up(last->axes, element->indices));
    next.chain.push_back(reader);
    const bool requantizes = reader->tag.attributes.contains("multiplier");
    const std::vector<Expr> parts = dominators(reader->body, element);
    for (const Expr& part : std::span(parts).first(requantizes ? 1 : parts.size())) {
      add(part, replaced(part, element, inlined));
    }
    if (requantizes) add(reader->body, general_requantization(reader, next.value));
    if (const Expr general = general_formula(reader, evaluate_))
      add(reader->body, replaced(general, element, inlined));
  }
  return candidates;
}

std::vector<Candidate> Candidates::starting_at(const Tensor& anchor) const {
  if (const std::optional<Candidate> softmax = whole_softmax(anchor, readers_, evaluate_))
    return {*softmax};
  std::vector<Candidate> candidates = extend(anchor, anchor);
  Tensor start = anchor;
  for (int level = 0; level < kMaxTermLevels && anchor->body->has_reduce; ++level) {
    const Tensor deeper = with_term_inlined(start);
    if (std::exchange(start, deeper) == deeper) break;
    std::ranges::move(extend(anchor, start), std::back_inserter(candidates));
  }
  std::ranges::stable_sort(candidates, {}, [](const Candidate& candidate) {
    return std::pair(candidate.chain.size(), candidate.part->depth);
  });
  return candidates;
}

}  // namespace plait::accelerator
