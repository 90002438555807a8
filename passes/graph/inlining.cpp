#include "graph/inlining.h"

#include <algorithm>
#include <set>

#include "analysis/access.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

// Reshapes that share no factors nest their divisions. Past this many in one subscript, working
// them out for each element costs more than a copy.
constexpr int kMaxAtoms = 24;

bool is_tangled(const Index& index) {
  return !index.is_affine() && count_nonlinear(index) > kMaxAtoms;
}

std::set<Digest> checks_in(const std::vector<Index>& indices) {
  std::set<Digest> checks;
  for (const Index& index : indices) {
    if (!index.is_checked()) continue;
    for_each_atom(index, [&](const AtomNode& atom) {
      if (atom.kind == AtomKind::Checked) checks.insert(atom.digest);
    });
  }
  return checks;
}

}  // namespace

Expr definition_of(const Expr& element) {
  const Tensor& producer = element->tensor;
  const Expr definition = substitute(producer->body, pair_up(producer->axes, element->indices));
  const std::vector<Index> indices = indices_in(definition);
  const bool keeps_checks = std::ranges::includes(checks_in(indices), checks_in(element->indices));
  return keeps_checks && std::ranges::none_of(indices, is_tangled) ? definition : Expr();
}

Tensor inline_reads(const Tensor& consumer, const std::function<Expr(const Expr&)>& replacement) {
  std::vector<std::string> merged;
  const auto record = [&](const std::string& op) {
    if (std::ranges::find(merged, op) == merged.end()) merged.push_back(op);
  };
  const Tensor result = rewrite_reads(consumer, [&](const Expr& element) {
    Expr definition = replacement(element);
    if (!definition) return element;
    std::ranges::for_each(element->tensor->merged, record);
    record(element->tensor->tag.op);
    return definition;
  });
  if (result == consumer) return consumer;
  std::ranges::for_each(consumer->merged, record);
  TensorNode node = *result;
  node.merged = std::move(merged);
  return make_tensor(std::move(node));
}

bool reads_base_of(const Tensor& producer, const Tensor& consumer) {
  return consumer->base && std::ranges::count(producer->producers, consumer->base) > 0;
}

Expr compose_view(const Expr& element, const Tensor& consumer) {
  if (reads_base_of(element->tensor, consumer)) return {};
  // Pieces multiply where a view reads another more than once.
  constexpr int64_t kMaxRepeatedNodes = 256;
  const Expr& body = element->tensor->body;
  if (body->kind == ExprKind::If && body->depth + consumer->body->depth > 2 * kMaxInlinedDepth) {
    return {};
  }
  if (consumer->body->kind == ExprKind::If && count_nodes(body) > kMaxRepeatedNodes) {
    return {};
  }
  const Expr definition = definition_of(element);
  return definition && definition->depth <= kMaxInlinedDepth ? definition : Expr();
}

void add_ops(const Tensor& tensor, std::vector<std::string>& ops) {
  for (const std::string& op : tensor->merged) {
    if (std::ranges::count(ops, op) == 0) ops.push_back(op);
  }
  std::erase(ops, tensor->tag.op);
  ops.push_back(tensor->tag.op);
}

Tensor with_body(const Tensor& tensor, const Expr& body) {
  if (body == tensor->body) return tensor;
  TensorNode node = *tensor;
  node.body = body;
  return make_tensor(std::move(node));
}

}  // namespace plait
