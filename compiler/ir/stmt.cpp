#include "plait/ir/stmt.h"

#include <algorithm>

#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

Stmt make(StmtNode node) { return std::make_shared<const StmtNode>(std::move(node)); }

// `node` with its fields as they now are, through its constructor.
Stmt construct(const StmtNode& node) {
  switch (node.kind) {
    case StmtKind::Block: return block(node.children);
    case StmtKind::For: return loop(node.var, node.begin, node.end, node.loop, node.body());
    case StmtKind::Let: return let(node.var, node.index, node.body());
    case StmtKind::Guard: return guard(node.conditions, node.body());
    case StmtKind::Allocate: return allocate(node.buffer, node.body());
    case StmtKind::Store: return store(node.buffer, node.index, node.value, node.combine);
    case StmtKind::Prefetch: return prefetch(node.buffer, node.index);
    case StmtKind::Invoke: return invoke(node.function, node.arguments);
  }
  throw InternalError("unknown kind of statement");
}

// Applies `change`, which takes an Index or an Expr, to those of this node alone.
template <class Change>
StmtNode with_own_fields_changed(StmtNode node, const Change& change) {
  for (Index* index : {&node.begin, &node.end, &node.index}) *index = change(*index);
  for (Index& condition : node.conditions) condition = change(condition);
  if (node.value) node.value = change(node.value);
  for (InvokeArgument& argument : node.arguments) argument.value = change(argument.value);
  return node;
}

}  // namespace

Buffer make_buffer(std::string name, DType dtype, int64_t size, Space space) {
  return std::make_shared<const BufferNode>(
      BufferNode{next_id(), std::move(name), dtype, size, space});
}

Buffer constant_buffer(std::string name, Array data) {
  return std::make_shared<const BufferNode>(BufferNode{
      next_id(), std::move(name), data.dtype, data.size(), Space::Constant, std::move(data)});
}

Stmt block(const std::vector<Stmt>& children) {
  std::vector<Stmt> flat;
  for (const Stmt& child : children) {
    if (child->kind == StmtKind::Block) {
      flat.insert(flat.end(), child->children.begin(), child->children.end());
    } else {
      flat.push_back(child);
    }
  }
  return flat.size() == 1 ? flat[0] : make({.children = std::move(flat)});
}

Stmt loop(const Var& var, LoopKind kind, const Stmt& body) {
  return loop(var, 0, var.length(), kind, body);
}

Stmt loop(const Var& var, const Index& begin, const Index& end, LoopKind kind, const Stmt& body) {
  if (is_empty(body) || var.extent() == 0 || (end - begin).range().max <= 0) return block({});
  if (var.extent() == 1 && kind != LoopKind::Parallel && kind != LoopKind::Wave)
    return guard({below(begin, end)}, body);
  return make({.kind = StmtKind::For,
               .children = {body},
               .var = var,
               .begin = begin,
               .end = end,
               .loop = kind});
}

Stmt let(const Var& var, const Index& value, const Stmt& body) {
  if (is_empty(body) || var.extent() == 1) return body;
  return make({.kind = StmtKind::Let, .children = {body}, .var = var, .index = value});
}

Stmt guard(const Conditions& conditions, const Stmt& body) {
  std::optional<Conditions> open = undecided(conditions);
  if (!open || is_empty(body)) return block({});
  if (open->empty()) return body;
  // A checked condition loads, which may be safe only under the outer conditions.
  if (body->kind == StmtKind::Guard && std::ranges::none_of(body->conditions, &Index::is_checked)) {
    open->insert(open->end(), body->conditions.begin(), body->conditions.end());
    return guard(*open, body->body());
  }
  return make({.kind = StmtKind::Guard, .children = {body}, .conditions = std::move(*open)});
}

Stmt allocate(const Buffer& buffer, const Stmt& body) {
  if (is_empty(body)) return body;
  return make({.kind = StmtKind::Allocate, .children = {body}, .buffer = buffer});
}

Stmt store(const Buffer& buffer, const Index& offset, const Expr& value,
           std::optional<Op> combine) {
  return make({.kind = StmtKind::Store,
               .buffer = buffer,
               .index = offset,
               .value = value,
               .combine = combine});
}

Stmt prefetch(const Buffer& buffer, const Index& offset) {
  return make({.kind = StmtKind::Prefetch, .buffer = buffer, .index = offset});
}

Stmt invoke(const ExternFunction& function, std::vector<InvokeArgument> arguments) {
  ensure(arguments.size() == function->parameters.size(), "each parameter has an argument");
  return make({.kind = StmtKind::Invoke, .function = function, .arguments = std::move(arguments)});
}

Stmt rebuild(const Stmt& stmt, const std::vector<Stmt>& children) {
  if (children == stmt->children) return stmt;
  StmtNode node = *stmt;
  node.children = children;
  return construct(node);
}

void visit(const Stmt& stmt, const std::function<void(const Stmt&)>& visitor) {
  visitor(stmt);
  for (const Stmt& child : stmt->children) visit(child, visitor);
}

Stmt rewrite(const Stmt& stmt, const std::function<Stmt(const Stmt&)>& rewriter) {
  std::vector<Stmt> children;
  children.reserve(stmt->children.size());
  for (const Stmt& child : stmt->children) children.push_back(rewrite(child, rewriter));
  const Stmt rebuilt = rebuild(stmt, children);
  // A statement that folded into its child must not be rewritten a second time.
  return std::ranges::find(children, rebuilt) != children.end() ? rebuilt : rewriter(rebuilt);
}

Stmt substitute(const Stmt& stmt, const Substitution& substitution) {
  StmtNode node = with_own_fields_changed(
      *stmt, [&](const auto& field) { return substitute(field, substitution); });
  if (!undecided(node.conditions)) return block({});
  for (Stmt& child : node.children) child = substitute(child, substitution);
  return construct(node);
}

void visit_accesses(const Stmt& stmt, const std::function<void(const Address&, bool)>& visitor) {
  const ExprVisitor on_loads = [&](const Expr& expr) {
    if (expr->kind == ExprKind::Load) visitor({expr->buffer, expr->indices[0]}, false);
  };
  visit(stmt, [&](const Stmt& node) {
    with_own_fields_changed(*node, [&](const auto& field) {
      visit(field, on_loads);
      return field;
    });
    if (node->kind == StmtKind::Store) visitor({node->buffer, node->index}, true);
    for (size_t i = 0; i < node->arguments.size(); ++i) {
      const Passing passing = node->function->parameters[i].passing;
      if (passing == Passing::Value) continue;
      const auto& [first, extent] = node->arguments[i];
      const Address reached{first->buffer, first->indices[0] + Var("reach", extent)};
      visitor(reached, false);
      if (passing == Passing::Writes) visitor(reached, true);
    }
  });
}

Stmt redirect(const Stmt& stmt, const std::function<Address(const Address&)>& redirection) {
  const ExprRewriter on_loads = [&](const Expr& expr) {
    if (expr->kind != ExprKind::Load) return expr;
    const Address address = redirection({expr->buffer, expr->indices[0]});
    return load(address.buffer, address.offset);
  };
  StmtNode node =
      with_own_fields_changed(*stmt, [&](const auto& field) { return rewrite(field, on_loads); });
  if (node.kind == StmtKind::Store || node.kind == StmtKind::Prefetch) {
    const Address address = redirection({node.buffer, node.index});
    node.buffer = address.buffer;
    node.index = address.offset;
  }
  for (Stmt& child : node.children) child = redirect(child, redirection);
  return construct(node);
}

}  // namespace plait
