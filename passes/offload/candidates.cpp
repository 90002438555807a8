//   s = sum(..);  y = tanh(s + b)   =>   sum(..),  sum(..) + b,  tanh(sum(..) + b)
#include "offload/candidates.h"

#include <algorithm>

#include "analysis/access.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/accelerator.h"

namespace plait::accelerator {
namespace {

constexpr size_t kMaxChain = 16;

bool holds(const Expr& expr, const Expr& part) {
  bool found = false;
  visit(expr, [&](const Expr& node) { found |= node == part; });
  return found;
}

Expr replaced(const Expr& expr, const Expr& part, const Expr& replacement) {
  return rewrite(expr, [&](const Expr& node) { return node == part ? replacement : node; });
}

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
  const Array array = Array::allocate(DType::Int32, {std::ssize(values)});
  for (int64_t i = 0; i < array.size(); ++i)
    array.set(i, Scalar::from_int(DType::Int32, values[i]));
  return read(constant(name, array), {values.size() > 1 ? Index(tensor->axes.back()) : Index(0)});
}

// The body of a TFLite layer's requantization is fitted to its numbers. This is the general form.
Expr general_requantization(const Tensor& tensor, const Expr& biased) {
  const auto number = [&](const char* name, size_t position) {
    return literal(Scalar::from_int(DType::Int32, tensor->tag.attributes.at(name).at(position)));
  };
  const Expr scaled = requantize(biased, table(tensor, "multiplier"), table(tensor, "shift"));
  const Expr floored = apply(Op::Max, scaled + number("zero_point", 0), number("range", 0));
  return cast(tensor->dtype, apply(Op::Min, floored, number("range", 1)));
}

}  // namespace

Candidates::Candidates(const Graph& graph) {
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
  std::vector<Expr> elements = find_all(reader->body, ExprKind::Read);
  std::erase_if(elements, [&](const Expr& element) { return element->tensor != tensor; });
  if (elements.size() != 1) return {};
  bool is_plain = element_count(extents_of(elements[0]->vars)) == tensor->size();
  visit(reader->body, [&](const Expr& node) {
    is_plain &= std::ranges::none_of(node->indices, &Index::is_checked) &&
                (node->kind != ExprKind::If || !holds(node, elements[0]));
  });
  return is_plain ? elements[0] : Expr();
}

std::vector<Candidate> Candidates::starting_at(const Tensor& anchor) const {
  std::vector<Candidate> candidates{{{anchor}, anchor->body, anchor->body}};
  std::vector<Tensor> chain{anchor};
  for (Expr value = anchor->body; chain.size() < kMaxChain;) {
    const Expr element = only_read_of(chain.back());
    if (!element) break;
    const Tensor& reader = readers_.at(chain.back())[0];
    if (value->depth + reader->body->depth > 2 * kMaxInlinedDepth) break;
    const Expr inlined = substitute(value, pair_up(chain.back()->axes, element->indices));
    chain.push_back(reader);
    const bool requantizes = reader->tag.attributes.contains("multiplier");
    const std::vector<Expr> parts = dominators(reader->body, element);
    for (const Expr& part : std::span(parts).first(requantizes ? 1 : parts.size())) {
      value = replaced(part, element, inlined);
      candidates.push_back({chain, part, value});
    }
    if (requantizes) {
      value = general_requantization(reader, value);
      candidates.push_back({chain, reader->body, value});
    }
  }
  return candidates;
}

}  // namespace plait::accelerator
