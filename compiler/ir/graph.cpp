#include "plait/ir/graph.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "plait/ir/error.h"
#include "plait/ir/interrupt.h"
#include "plait/ir/recurrence.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

// A tensor owns its producers, so plain deletion would recurse along the whole graph. Deletions
// that start during another one wait in its list.
void delete_without_recursion(const TensorNode* node) {
  thread_local std::vector<const TensorNode*>* waiting = nullptr;
  if (waiting != nullptr) {
    waiting->push_back(node);
    return;
  }
  std::vector<const TensorNode*> list{node};
  waiting = &list;
  while (!list.empty()) {
    const TensorNode* next = list.back();
    list.pop_back();
    delete next;
  }
  waiting = nullptr;
}

void require_bound(const TensorNode& node, const VarSet& used) {
  for (const Var& var : used) {
    if (contains(node.axes, var) || contains(node.outer, var)) continue;
    fail(ErrorKind::Value, "'{}' uses the axis '{}', which is neither its own nor reduced over",
         node.name, var.name());
  }
}

void check_update(const TensorNode& node) {
  if (node.destination.size() != node.shape.size() || node.base->dtype != node.dtype) {
    fail(ErrorKind::Value, "'{}': received an update of {} with {} indices, expected {} with {}",
         node.name, name_of(node.dtype), node.destination.size(), name_of(node.base->dtype),
         node.shape.size());
  }
  for (const Index& index : node.destination) require_bound(node, index.vars());
  if (node.combine) apply(*node.combine, node.body, node.body);  // For its check of the type.
}

std::vector<Tensor> find_producers(const TensorNode& node) {
  std::vector<Tensor> producers;
  std::unordered_set<Tensor> seen;
  const auto add = [&](const Tensor& tensor) {
    if (tensor && seen.insert(tensor).second) producers.push_back(tensor);
  };
  const auto add_read = [&](const Expr& expr) { add(expr->tensor); };
  add(node.base);
  std::ranges::for_each(node.operands, add);
  for (const Index& index : node.destination) visit(index, add_read);
  if (node.body) visit(node.body, add_read);
  return producers;
}

}  // namespace

Tensor make_tensor(TensorNode node) {
  poll_interrupt();
  if (node.kind == TensorKind::Compute) node.shape = extents_of(node.axes);
  if (node.kind == TensorKind::Update) node.shape = node.base->shape;
  if (node.shape.size() > kMaxRank) {
    fail(ErrorKind::Value, "'{}': received {} axes, expected at most {}", node.name,
         node.shape.size(), kMaxRank);
  }
  element_count(node.shape);
  if (node.body) {
    node.dtype = node.body->dtype;
    require_bound(node, node.body->vars);
  }
  if (node.kind == TensorKind::Update) check_update(node);
  if (node.kind == TensorKind::Scan) check_scan(node);
  node.id = next_id();
  node.producers = find_producers(node);
  node.depends_on_input =
      node.kind == TensorKind::Input || std::ranges::any_of(node.producers, [](const Tensor& from) {
        return from->depends_on_input;
      });
  return {new TensorNode(std::move(node)), delete_without_recursion};
}

Tensor placeholder(std::string name, DType dtype, Shape shape) {
  return make_tensor(
      {.name = std::move(name), .dtype = dtype, .shape = std::move(shape), .tag = {"input"}});
}

Tensor constant(std::string name, Array data) {
  return make_tensor({.kind = TensorKind::Constant,
                      .name = std::move(name),
                      .dtype = data.dtype,
                      .shape = data.shape,
                      .data = std::move(data),
                      .tag = {"constant"}});
}

Tensor compute(std::string name, std::vector<Var> axes, Expr body, Tag tag) {
  return make_tensor({.kind = TensorKind::Compute,
                      .name = std::move(name),
                      .axes = std::move(axes),
                      .body = std::move(body),
                      .tag = std::move(tag)});
}

Tensor compute(std::string name, const Shape& shape,
               const std::function<Expr(const std::vector<Index>&)>& body, Tag tag) {
  element_count(shape);
  const std::vector<Var> axes = make_axes(shape);
  return compute(std::move(name), axes, body(as_indices(axes)), std::move(tag));
}

Tensor update(std::string name, const Tensor& base, std::vector<Var> axes,
              std::vector<Index> destination, Expr body, Tag tag) {
  return make_tensor({.kind = TensorKind::Update,
                      .name = std::move(name),
                      .axes = std::move(axes),
                      .body = std::move(body),
                      .base = base,
                      .destination = std::move(destination),
                      .tag = std::move(tag)});
}

Tensor rewrite_reads(const Tensor& tensor, const std::function<Expr(const Expr&)>& rewriter) {
  if (!tensor->body) return tensor;
  const ExprRewriter on_reads = [&](const Expr& expr) {
    return expr->kind == ExprKind::Read ? rewriter(expr) : expr;
  };
  TensorNode node = *tensor;
  node.body = rewrite(node.body, on_reads);
  for (Index& index : node.destination) index = rewrite(index, on_reads);
  const bool is_same = node.body == tensor->body && node.destination == tensor->destination;
  return is_same ? tensor : make_tensor(std::move(node));
}

std::vector<Var> make_axes(const Shape& shape, const std::string& prefix) {
  std::vector<Var> axes;
  for (const int64_t extent : shape)
    axes.emplace_back(prefix + std::to_string(axes.size()), extent);
  return axes;
}

std::vector<Tensor> topological_order(const Graph& graph) {
  std::vector<Tensor> order = graph.inputs;
  std::unordered_set<Tensor> seen(order.begin(), order.end());
  std::vector<std::pair<Tensor, size_t>> path;  // Each tensor with the producer to enter next.
  for (const Output& output : graph.outputs) {
    if (seen.insert(output.tensor).second) path.emplace_back(output.tensor, 0);
    while (!path.empty()) {
      auto& [tensor, next] = path.back();
      if (next == tensor->producers.size()) {
        order.push_back(tensor);
        path.pop_back();
      } else if (const Tensor producer = tensor->producers[next++]; seen.insert(producer).second) {
        path.emplace_back(producer, 0);
      }
    }
  }
  return order;
}

Graph rewrite(const Graph& graph,
              const std::function<Tensor(const Tensor&, const Tensor&)>& rewriter) {
  std::unordered_map<Tensor, Tensor> replacements;
  for (const Tensor& original : topological_order(graph)) {
    Tensor current = original;
    const auto is_replaced = [&](const Tensor& tensor) {
      return replacements.at(tensor) != tensor;
    };
    if (std::ranges::any_of(original->producers, is_replaced)) {
      current = rewrite_reads(original, [&](const Expr& expr) {
        return read(replacements.at(expr->tensor), expr->indices);
      });
      if (!original->operands.empty() || (original->base && is_replaced(original->base))) {
        TensorNode node = *current;
        if (node.base) node.base = replacements.at(original->base);
        for (Tensor& operand : node.operands) operand = replacements.at(operand);
        current = make_tensor(std::move(node));
      }
    }
    replacements[original] =
        original->kind == TensorKind::Input ? original : rewriter(current, original);
  }
  Graph result = graph;
  for (Output& output : result.outputs) output.tensor = replacements.at(output.tensor);
  return result;
}

}  // namespace plait
