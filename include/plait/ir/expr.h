// Scalar expressions: the body of a tensor in the graph, and the value of a store in TIR.
// Nodes are immutable and shared, so an expression is a DAG: walk it with rewrite.h.
#pragma once

#include <memory>
#include <vector>

#include "plait/ir/index.h"
#include "plait/ir/scalar.h"

namespace plait {

struct TensorNode;
using Tensor = std::shared_ptr<const TensorNode>;
struct BufferNode;
using Buffer = std::shared_ptr<const BufferNode>;

/// Deeper expressions are refused, which is what lets a pass recurse over one.
inline constexpr int kMaxExprDepth = 512;

class Expr {
 public:
  Expr() = default;
  Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  const ExprNode* operator->() const { return node_.get(); }
  const std::shared_ptr<const ExprNode>& node() const { return node_; }
  explicit operator bool() const { return node_ != nullptr; }
  /// Structural equality.
  bool operator==(const Expr& other) const;

 private:
  std::shared_ptr<const ExprNode> node_;
};

enum class ExprKind : uint8_t {
  Literal,     // value
  IndexValue,  // indices[0], as an int64
  Read,        // tensor[indices...]; not in TIR
  Load,        // buffer[indices[0]], in elements; not in the graph
  Cast,        // operands[0] as dtype
  Apply,       // op(operands...)
  Select,      // operands[0] ? operands[1] : operands[2]. Both sides may be evaluated.
  If,          // Conditions `indices` ? operands[0] : operands[1]. Only that side is evaluated.
  Reduce,      // op over every value of `axes` of operands[0]; not in TIR
};

struct ExprNode {
  ExprKind kind = ExprKind::Literal;
  DType dtype = DType::Bool;
  Op op = Op::Add;
  Scalar value;
  Tensor tensor;
  Buffer buffer;
  std::vector<Expr> operands;
  std::vector<Index> indices;
  std::vector<Var> axes;

  // Derived from the above.
  VarSet vars;  // Those that it does not reduce over.
  VarSet sizes;
  Digest digest;
  int depth = 1;
  bool has_reduce = false;
};

// The constructors check types, throwing Error, and fold what is static: operations on literals,
// index arithmetic, decided conditions, and reductions over nothing. They never convert an operand,
// except that a half is computed in Float32 and rounded back.

Expr literal(Scalar value);
inline Expr literal(DType type, double value) { return literal(Scalar::from_float(type, value)); }
/// A constant index gives a Literal.
Expr index_value(const Index& index);
Expr read(const Tensor& tensor, std::vector<Index> indices);
Expr load(const Buffer& buffer, const Index& offset);
Expr cast(DType type, const Expr& operand);
Expr apply(Op op, const Expr& operand);
Expr apply(Op op, const Expr& left, const Expr& right);
/// Comparisons of indices in `condition` become If nodes, so they can guard a read.
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
Expr if_then_else(const Conditions& conditions, const Expr& then, const Expr& otherwise);
/// `reducer` is Add, Mul, Min or Max. Axes of extent 1 are dropped.
Expr reduce(Op reducer, const std::vector<Var>& axes, const Expr& body);

/// Python's `//` and `%`. On an index and a positive literal these stay in the index algebra.
Expr floor_div(const Expr& left, const Expr& right);
Expr floor_mod(const Expr& left, const Expr& right);

inline Expr operator-(const Expr& operand) { return apply(Op::Neg, operand); }
inline Expr operator+(const Expr& left, const Expr& right) { return apply(Op::Add, left, right); }
inline Expr operator-(const Expr& left, const Expr& right) { return apply(Op::Sub, left, right); }
inline Expr operator*(const Expr& left, const Expr& right) { return apply(Op::Mul, left, right); }
inline Expr operator/(const Expr& left, const Expr& right) { return apply(Op::Div, left, right); }

/// The index that an IndexValue or an int64 Literal stands for.
std::optional<Index> as_index(const Expr& expr);
/// An integer expression as a subscript of an axis of `length`: static if it is index arithmetic,
/// and otherwise checked at run time.
Index to_index(const Expr& expr, const Index& length);

inline bool is_apply(const Expr& expr, Op op) {
  return expr->kind == ExprKind::Apply && expr->op == op;
}
/// Whether `expr` is `op` with a literal on its right.
inline bool has_literal(const Expr& expr, Op op) {
  return is_apply(expr, op) && expr->operands[1]->kind == ExprKind::Literal;
}
inline bool depends_on(const Expr& expr, const Var& var) { return contains(expr->vars, var); }

}  // namespace plait
