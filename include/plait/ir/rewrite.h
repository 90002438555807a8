// Walking and rebuilding expressions. Each function meets a shared node once, and enters the
// values of Checked atoms.
#pragma once

#include <functional>

#include "plait/ir/expr.h"

namespace plait {

using ExprVisitor = std::function<void(const Expr&)>;
using ExprRewriter = std::function<Expr(const Expr&)>;

/// Operands come before the node that uses them.
void visit(const Expr& expr, const ExprVisitor& visitor);
void visit(const Index& index, const ExprVisitor& visitor);

/// Bottom up: `rewriter` gets each node with its operands already rewritten, and returns it or its
/// replacement.
Expr rewrite(const Expr& expr, const ExprRewriter& rewriter);
Index rewrite(const Index& index, const ExprRewriter& rewriter);

/// Replaces variables or sizes, and simplifies. A reduction's axes are renamed to avoid capture.
Expr substitute(const Expr& expr, const Substitution& substitution);
Index substitute(const Index& index, const Substitution& substitution);

/// `expr` with other children, through its constructor.
Expr rebuild(const Expr& expr, const std::vector<Expr>& operands, std::vector<Index> indices);

/// The distinct nodes of one kind, in the order of `visit`.
std::vector<Expr> find_all(const Expr& expr, ExprKind kind);

}  // namespace plait
