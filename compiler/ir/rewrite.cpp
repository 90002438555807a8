#include "plait/ir/rewrite.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "plait/ir/error.h"

namespace plait {
namespace {

template <class Value>
using Memo = std::unordered_map<Digest, Value, Digest::Hash>;

class Visitor {
 public:
  explicit Visitor(const ExprVisitor& visitor) : visitor_(visitor) {}

  void operator()(const Expr& expr) {
    if (!seen_.insert(expr->digest).second) return;
    for (const Index& index : expr->indices) (*this)(index);
    for (const Expr& operand : expr->operands) (*this)(operand);
    visitor_(expr);
  }

  void operator()(const Index& index) {
    if (!index.is_checked()) return;
    for_each_atom(index, [&](const AtomNode& atom) {
      if (atom.value) (*this)(Expr(atom.value));
    });
  }

 private:
  const ExprVisitor& visitor_;
  std::unordered_set<Digest, Digest::Hash> seen_;
};

// Rebuilds a DAG from the leaves up. Derived classes say what to skip and what to replace.
class Rebuilder {
 public:
  virtual ~Rebuilder() = default;

  Expr operator()(const Expr& expr) {
    if (const auto found = exprs_.find(expr->digest); found != exprs_.end()) return found->second;
    return exprs_.emplace(expr->digest, replace(expr)).first->second;
  }

  Index operator()(const Index& index) {
    std::vector<Term> kept;
    std::vector<Index> replaced;
    for (const Term& term : index.terms()) {
      if (affects(*term.atom)) {
        replaced.push_back(replace_atom(*term.atom) * term.coefficient);
      } else {
        kept.push_back(term);
      }
    }
    if (replaced.empty()) return index;
    Index constant = index.constant();
    for (const Index& part : replaced) {
      kept.insert(kept.end(), part.terms().begin(), part.terms().end());
      constant = constant + part.constant();
    }
    return Index::sum(std::move(kept), constant.constant());
  }

 protected:
  virtual bool affects(const AtomNode& atom) const = 0;
  virtual Index replace(const Var& var) { return var; }
  virtual Expr replace(const Expr& expr) = 0;

  Expr with_new_children(const Expr& expr) {
    std::vector<Index> indices;
    indices.reserve(expr->indices.size());
    for (const Index& index : expr->indices) indices.push_back((*this)(index));
    if (expr->kind == ExprKind::If && indices != expr->indices) {
      // The side that cannot be taken may be most of a long concatenation.
      const std::optional<Conditions> open = undecided(indices);
      if (!open || open->empty()) return (*this)(expr->operands[open ? 0 : 1]);
    }
    std::vector<Expr> operands;
    operands.reserve(expr->operands.size());
    for (const Expr& operand : expr->operands) operands.push_back((*this)(operand));
    return rebuild(expr, operands, std::move(indices));
  }

 private:
  Index replace_atom(const AtomNode& atom) {
    if (atom.kind == AtomKind::Var) return replace(atom.var);
    if (atom.kind == AtomKind::Size) return replace(atom.size);
    if (const auto found = atoms_.find(atom.digest); found != atoms_.end()) return found->second;
    const Index left = (*this)(atom.left);
    Index result;
    switch (atom.kind) {
      case AtomKind::Div: result = floor_div(left, atom.bound); break;
      case AtomKind::Mod: result = floor_mod(left, atom.bound); break;
      case AtomKind::Min: result = min(left, (*this)(atom.right)); break;
      case AtomKind::Max: result = max(left, (*this)(atom.right)); break;
      case AtomKind::Product: result = left * (*this)(atom.right); break;
      case AtomKind::Quotient: result = floor_div(left, (*this)(atom.right)); break;
      default: result = checked((*this)(Expr(atom.value)).node(), (*this)(atom.right));
    }
    return atoms_.emplace(atom.digest, result).first->second;
  }

  Memo<Expr> exprs_;
  Memo<Index> atoms_;
};

class Rewriter final : public Rebuilder {
 public:
  explicit Rewriter(const ExprRewriter& rewriter) : rewriter_(rewriter) {}

 private:
  using Rebuilder::replace;
  bool affects(const AtomNode& atom) const override { return atom.is_checked; }

  Expr replace(const Expr& expr) override {
    Expr rebuilt = with_new_children(expr);
    // A node that folded into one of its children must not be rewritten a second time.
    if (rebuilt->kind != expr->kind && results_.contains(rebuilt->digest)) return rebuilt;
    Expr result = rewriter_(rebuilt);
    results_.insert(result->digest);
    return result;
  }

  const ExprRewriter& rewriter_;
  std::unordered_set<Digest, Digest::Hash> results_;
};

class Substituter final : public Rebuilder {
 public:
  explicit Substituter(const Substitution& substitution) : substitution_(substitution) {}

 private:
  template <class Node>
  static bool uses(const Node& node, const Var& var) {
    return contains(var.size() != nullptr ? node.sizes : node.vars, var);
  }

  template <class Node>
  bool replaces_any(const Node& node) const {
    return std::ranges::any_of(substitution_,
                               [&](const auto& entry) { return uses(node, entry.first); });
  }

  bool affects(const AtomNode& atom) const override { return replaces_any(atom); }

  Index replace(const Var& var) override {
    return std::ranges::find(substitution_, var, &Substitution::value_type::first)->second;
  }

  Expr replace(const Expr& expr) override {
    if (!replaces_any(*expr.node())) return expr;
    return expr->kind == ExprKind::Reduce ? replace_under_axes(expr) : with_new_children(expr);
  }

  Expr replace_under_axes(const Expr& expr) const {
    Substitution inner = substitution_;
    std::erase_if(inner, [&](const auto& entry) { return !uses(*expr.node(), entry.first); });
    std::vector<Var> axes = expr->axes;
    for (Var& axis : axes) {
      const auto captures = [&](const auto& entry) { return entry.second.depends_on(axis); };
      const Index length = substitute(axis.length(), inner);
      if (std::ranges::none_of(inner, captures) && length == axis.length()) continue;
      const Var renamed(axis.name(), length);
      inner.emplace_back(axis, renamed);
      axis = renamed;
    }
    return reduce(expr->op, axes, substitute(expr->operands[0], inner));
  }

  const Substitution& substitution_;
};

}  // namespace

void visit(const Expr& expr, const ExprVisitor& visitor) { Visitor{visitor}(expr); }

void visit(const Index& index, const ExprVisitor& visitor) { Visitor{visitor}(index); }

Expr rewrite(const Expr& expr, const ExprRewriter& rewriter) { return Rewriter{rewriter}(expr); }

Index rewrite(const Index& index, const ExprRewriter& rewriter) {
  return Rewriter{rewriter}(index);
}

Expr substitute(const Expr& expr, const Substitution& substitution) {
  return Substituter{substitution}(expr);
}

Index substitute(const Index& index, const Substitution& substitution) {
  return Substituter{substitution}(index);
}

Expr rebuild(const Expr& expr, const std::vector<Expr>& operands, std::vector<Index> indices) {
  if (operands == expr->operands && indices == expr->indices) return expr;
  switch (expr->kind) {
    case ExprKind::Literal: return expr;
    case ExprKind::IndexValue: return index_value(indices[0]);
    case ExprKind::Read: return read(expr->tensor, std::move(indices));
    case ExprKind::Load: return load(expr->buffer, indices[0]);
    case ExprKind::Cast: return cast(expr->dtype, operands[0]);
    case ExprKind::Apply:
      return is_unary(expr->op) ? apply(expr->op, operands[0])
                                : apply(expr->op, operands[0], operands[1]);
    case ExprKind::Select: return select(operands[0], operands[1], operands[2]);
    case ExprKind::If: return if_then_else(indices, operands[0], operands[1]);
    case ExprKind::Reduce: return reduce(expr->op, expr->axes, operands[0]);
  }
  throw InternalError("unknown kind of expression");
}

std::vector<Expr> find_all(const Expr& expr, ExprKind kind) {
  std::vector<Expr> found;
  visit(expr, [&](const Expr& node) {
    if (node->kind == kind) found.push_back(node);
  });
  return found;
}

}  // namespace plait
