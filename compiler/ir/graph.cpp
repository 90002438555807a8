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

VarSet find_sizes(const TensorNode& node) {
  VarSet sizes = node.body ? node.body->sizes : VarSet();
  for (const std::vector<Index>& list :
       {node.dims, lengths_of(node.axes), Dims(node.destination), Dims(node.requirements)}) {
    for (const Index& index : list) insert_all(sizes, index.sizes());
  }
  if (!node.recurrence) return sizes;
  insert_all(sizes, node.recurrence->steps.sizes());
  for (const Tensor& part : topological_order(node.recurrence->step))
    insert_all(sizes, part->sizes);
  return sizes;
}

// Free axes count once they have bounds.
void check_addressable(const Dims& dims) {
  Shape shape = dims.room();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (is_unbounded(dims[axis])) shape[axis] = 1;
  }
  element_count(shape);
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
  if (node.kind == TensorKind::Compute) node.dims = lengths_of(node.axes);
  if (node.kind == TensorKind::Update) node.dims = node.base->dims;
  if (!node.body && node.dims.is_fixed()) node.dims = node.shape;
  node.shape = node.dims.room();
  if (node.shape.size() > kMaxRank) {
    fail(ErrorKind::Value, "'{}': received {} axes, expected at most {}", node.name,
         node.shape.size(), kMaxRank);
  }
  check_addressable(node.dims);
  if (node.body) {
    node.dtype = node.body->dtype;
    require_bound(node, node.body->vars);
  }
  if (node.kind == TensorKind::Update) check_update(node);
  if (node.kind == TensorKind::Scan) check_scan(node);
  node.id = next_id();
  node.producers = find_producers(node);
  node.sizes = find_sizes(node);
  node.reads_input = node.kind == TensorKind::Input ||
                     std::ranges::any_of(node.producers, &TensorNode::reads_input);
  node.depends_on_input = node.kind == TensorKind::Input || !node.sizes.empty() ||
                          std::ranges::any_of(node.producers, [](const Tensor& from) {
                            return from->depends_on_input;
                          });
  return {new TensorNode(std::move(node)), delete_without_recursion};
}

Tensor placeholder(std::string name, DType dtype, const Dims& dims) {
  return make_tensor({.name = std::move(name),
                      .dtype = dtype,
                      .shape = dims.room(),
                      .tag = {"input"},
                      .dims = dims});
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

Tensor compute(std::string name, const Dims& dims,
               const std::function<Expr(const std::vector<Index>&)>& body, Tag tag) {
  check_addressable(dims);
  const std::vector<Var> axes = make_axes(dims);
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

Tensor with_producers(const Tensor& tensor,
                      const std::unordered_map<Tensor, Tensor>& replacements) {
  const auto replaced = [&](const Tensor& producer) {
    const auto found = replacements.find(producer);
    return found == replacements.end() ? producer : found->second;
  };
  if (std::ranges::equal(tensor->producers, tensor->producers, {}, replaced)) return tensor;
  const ExprRewriter on_reads = [&](const Expr& expr) {
    return expr->tensor ? read(replaced(expr->tensor), expr->indices) : expr;
  };
  TensorNode node = *tensor;
  if (node.body) node.body = rewrite(node.body, on_reads);
  for (Index& index : node.destination) index = rewrite(index, on_reads);
  node.base = replaced(node.base);
  std::ranges::transform(node.operands, node.operands.begin(), replaced);
  return make_tensor(std::move(node));
}

std::vector<Var> make_axes(const Dims& dims, const std::string& prefix) {
  std::vector<Var> axes;
  for (const Index& length : dims) axes.emplace_back(prefix + std::to_string(axes.size()), length);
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
    const Tensor current = with_producers(original, replacements);
    replacements[original] =
        original->kind == TensorKind::Input ? original : rewriter(current, original);
  }
  Graph result = graph;
  for (Output& output : result.outputs) output.tensor = replacements.at(output.tensor);
  return result;
}

}  // namespace plait
