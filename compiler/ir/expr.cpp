#include "plait/ir/expr.h"

#include <algorithm>

#include "plait/ir/error.h"
#include "plait/ir/graph.h"
#include "plait/ir/interrupt.h"
#include "plait/ir/sizes.h"
#include "plait/ir/stmt.h"

namespace plait {
namespace {

Expr make(ExprNode node) {
  poll_interrupt_seldom();  // Nearly every pass makes expressions all along.
  node.digest.add(static_cast<uint64_t>(node.kind) | (static_cast<uint64_t>(node.dtype) << 8) |
                  (static_cast<uint64_t>(node.op) << 16));
  node.digest.add(node.value.bits());
  if (node.tensor) node.digest.add(node.tensor->id);
  if (node.buffer) node.digest.add(node.buffer->id);
  node.has_reduce = node.kind == ExprKind::Reduce;
  for (const Expr& operand : node.operands) {
    node.digest.add(operand->digest);
    insert_all(node.vars, operand->vars);
    insert_all(node.sizes, operand->sizes);
    node.depth = std::max(node.depth, operand->depth + 1);
    node.has_reduce |= operand->has_reduce;
  }
  for (const Index& index : node.indices) {
    node.digest.add(index.digest());
    insert_all(node.vars, index.vars());
    insert_all(node.sizes, index.sizes());
    node.depth = std::max(node.depth, index.depth() + 1);
  }
  for (const Var& axis : node.axes) {
    node.digest.add(axis.id());
    std::erase(node.vars, axis);
    if (axis.is_free()) insert_all(node.sizes, axis.length().sizes());
  }
  if (node.depth > kMaxExprDepth) {
    fail(ErrorKind::Value, "an expression nests more than {} deep: split it into several tensors",
         kMaxExprDepth);
  }
  return std::make_shared<const ExprNode>(std::move(node));
}

bool is_literal(const Expr& expr) { return expr->kind == ExprKind::Literal; }

void require_same_type(std::string_view operation, const Expr& left, const Expr& right) {
  if (left->dtype == right->dtype) return;
  fail(ErrorKind::Type, "{}: received {} and {}, expected one type; cast one of them", operation,
       name_of(left->dtype), name_of(right->dtype));
}

void require_accepted(Op op, DType type) {
  if (accepts(op, type)) return;
  const char* expected = "a number";
  if (!accepts(op, DType::Int32)) expected = "a float";
  if (!accepts(op, DType::Float32)) expected = "an integer";
  fail(ErrorKind::Type, "{}: received {}, expected {}", name_of(op), name_of(type), expected);
}

Expr widened(const Expr& half) { return cast(DType::Float32, half); }

double magnitude(const Index& index) {
  return std::max(std::abs(static_cast<double>(index.range().min)),
                  std::abs(static_cast<double>(index.range().max)));
}

// Larger values stay ordinary int64 arithmetic, which wraps where the index algebra would throw.
constexpr double kLargestIndex = 0x1p48;

std::optional<Index> as_small_index(const Expr& expr) {
  std::optional<Index> index = as_index(expr);
  return index && magnitude(*index) <= kLargestIndex ? index : std::nullopt;
}

std::optional<Index> index_arithmetic(Op op, const Expr& left, const Expr& right) {
  const std::optional<Index> a = as_small_index(left);
  const std::optional<Index> b = as_small_index(right);
  if (!a || !b) return std::nullopt;
  if (op == Op::Add) return *a + *b;
  if (op == Op::Sub) return *a - *b;
  if (op == Op::Min) return min(*a, *b);
  if (op == Op::Max) return max(*a, *b);
  if (op == Op::Mul && magnitude(*a) * magnitude(*b) <= kLargestIndex) {
    if (b->is_constant()) return *a * b->constant();
    if (a->is_constant()) return *b * a->constant();
  }
  // The range of a product of sizes is limited, whatever theirs are.
  const auto is_length = [](const Index& index) {
    return index.has_sizes() && index.vars().empty() && !index.is_checked();
  };
  if (op == Op::Mul && (is_length(*a) || is_length(*b)) && !a->is_checked() && !b->is_checked() &&
      std::max(magnitude(*a), magnitude(*b)) <= 2.0 * kUnbounded) {
    return *a * *b;
  }
  return std::nullopt;
}

std::optional<Conditions> as_conditions(const Expr& condition) {
  if (condition->kind != ExprKind::Apply || !is_comparison(condition->op)) return std::nullopt;
  const std::optional<Index> a = as_small_index(condition->operands[0]);
  const std::optional<Index> b = as_small_index(condition->operands[1]);
  if (!a || !b) return std::nullopt;
  if (condition->op == Op::Less) return Conditions{below(*a, *b)};
  if (condition->op == Op::LessEqual) return Conditions{*b - *a};
  return Conditions{*a - *b, *b - *a};
}

// Whether a tree of logic compares indices. Each node of it costs one of `budget`.
bool compares_indices(const Expr& condition, int& budget) {
  if (--budget < 0) return false;
  if (as_conditions(condition)) return true;
  const bool is_logic =
      is_apply(condition, Op::And) || is_apply(condition, Op::Or) || is_apply(condition, Op::Not);
  bool found = false;
  for (const Expr& operand : condition->operands) {
    if (is_logic) found |= compares_indices(operand, budget);
  }
  return found;
}

// Whether truncating division rounded up, given its remainder.
Expr rounded_up(const Expr& remainder, const Expr& divisor) {
  const Expr zero = literal(divisor->dtype, 0);
  return apply(Op::And, apply(Op::Not, apply(Op::Equal, remainder, zero)),
               apply(Op::Xor, apply(Op::Less, remainder, zero), apply(Op::Less, divisor, zero)));
}

std::optional<int64_t> index_divisor(const Expr& left, const Expr& right) {
  const std::optional<Index> divisor = as_small_index(right);
  if (!as_small_index(left) || !divisor || !divisor->is_constant() || divisor->constant() <= 0) {
    return std::nullopt;
  }
  return divisor->constant();
}

}  // namespace

bool Expr::operator==(const Expr& other) const {
  return node_ == other.node_ || (node_ && other.node_ && node_->digest == other->digest);
}

Expr literal(Scalar value) { return make({.dtype = value.dtype(), .value = value}); }

Expr index_value(const Index& index) {
  if (index.is_constant()) return literal(Scalar::from_int(DType::Int64, index.constant()));
  return make({.kind = ExprKind::IndexValue, .dtype = DType::Int64, .indices = {index}});
}

Expr read(const Tensor& tensor, std::vector<Index> indices) {
  if (indices.size() != tensor->shape.size()) {
    fail(ErrorKind::Index, "'{}' of shape {}: received {} indices, expected {}", tensor->name,
         to_string(tensor->dims), indices.size(), tensor->shape.size());
  }
  return make({.kind = ExprKind::Read,
               .dtype = tensor->dtype,
               .tensor = tensor,
               .indices = std::move(indices)});
}

Expr load(const Buffer& buffer, const Index& offset) {
  return make(
      {.kind = ExprKind::Load, .dtype = buffer->dtype, .buffer = buffer, .indices = {offset}});
}

Expr cast(DType type, const Expr& operand) {
  if (operand->dtype == type) return operand;
  if (is_literal(operand)) return literal(cast(type, operand->value));
  return make({.kind = ExprKind::Cast, .dtype = type, .operands = {operand}});
}

Expr apply(Op op, const Expr& operand) {
  ensure(is_unary(op), "a unary operation has one operand");
  const DType result = result_type(op, operand->dtype);
  if (is_half(operand->dtype)) return cast(result, apply(op, widened(operand)));
  require_accepted(op, operand->dtype);
  if (is_literal(operand)) return literal(apply(op, operand->value));
  if (const auto index = as_small_index(operand); index && op == Op::Neg) {
    return index_value(-*index);
  }
  return make({.kind = ExprKind::Apply, .dtype = result, .op = op, .operands = {operand}});
}

Expr apply(Op op, const Expr& left, const Expr& right) {
  ensure(!is_unary(op), "a binary operation has two operands");
  require_same_type(name_of(op), left, right);
  const DType result = result_type(op, left->dtype);
  if (is_half(left->dtype)) return cast(result, apply(op, widened(left), widened(right)));
  require_accepted(op, left->dtype);
  if (is_literal(left) && is_literal(right)) return literal(apply(op, left->value, right->value));
  if (const auto index = index_arithmetic(op, left, right)) return index_value(*index);
  return make({.kind = ExprKind::Apply, .dtype = result, .op = op, .operands = {left, right}});
}

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  if (condition->dtype != DType::Bool) {
    fail(ErrorKind::Type, "select: received a condition of {}, expected bool",
         name_of(condition->dtype));
  }
  require_same_type("select", then, otherwise);
  if (is_literal(condition)) return condition->value.as_int() != 0 ? then : otherwise;
  if (then == otherwise) return then;
  if (const auto conditions = as_conditions(condition)) {
    return if_then_else(*conditions, then, otherwise);
  }
  // Logic that shares its operands could expand without end.
  if (int budget = 256; compares_indices(condition, budget) && budget >= 0) {
    const Expr& first = condition->operands.front();
    const Expr& last = condition->operands.back();
    const Expr &if_true = then, &if_false = otherwise;
    if (condition->op == Op::Not) return select(first, if_false, if_true);
    if (condition->op == Op::And) return select(first, select(last, then, otherwise), otherwise);
    return select(first, then, select(last, then, otherwise));
  }
  return make(
      {.kind = ExprKind::Select, .dtype = then->dtype, .operands = {condition, then, otherwise}});
}

Expr if_then_else(const Conditions& conditions, const Expr& then, const Expr& otherwise) {
  require_same_type("if_then_else", then, otherwise);
  std::optional<Conditions> open = undecided(conditions);
  if (!open) return otherwise;
  if (open->empty() || then == otherwise) return then;
  // A checked condition loads, which may be safe only under the outer conditions.
  if (then->kind == ExprKind::If && then->operands[1] == otherwise &&
      std::ranges::none_of(then->indices, &Index::is_checked)) {
    open->insert(open->end(), then->indices.begin(), then->indices.end());
    return if_then_else(*open, then->operands[0], otherwise);
  }
  return make({.kind = ExprKind::If,
               .dtype = then->dtype,
               .operands = {then, otherwise},
               .indices = std::move(*open)});
}

Expr reduce(Op reducer, const std::vector<Var>& axes, const Expr& body) {
  ensure(reducer == Op::Add || reducer == Op::Mul || reducer == Op::Min || reducer == Op::Max,
         "a reducer is add, mul, min or max");
  if (is_half(body->dtype)) {
    return cast(body->dtype, reduce(reducer, axes, widened(body)));
  }
  require_accepted(reducer, body->dtype);
  std::vector<Var> kept;
  for (const Var& axis : axes) {
    if (std::ranges::count(axes, axis) > 1) {
      fail(ErrorKind::Value, "a reduction received the axis '{}' twice", axis.name());
    }
    if (axis.extent() != 1) kept.push_back(axis);
  }
  Expr identity = literal(identity_of(reducer, body->dtype));
  if (std::ranges::count(kept, 0, &Var::extent) > 0 || body == identity) return identity;
  if (kept.empty()) return body;
  return make({.kind = ExprKind::Reduce,
               .dtype = body->dtype,
               .op = reducer,
               .operands = {body},
               .axes = std::move(kept)});
}

Expr floor_div(const Expr& left, const Expr& right) {
  require_same_type("floor_divide", left, right);
  if (const auto divisor = index_divisor(left, right)) {
    return index_value(floor_div(to_index(left, 0), *divisor));
  }
  const DType type = left->dtype;
  if (is_half(type)) return cast(type, floor_div(widened(left), widened(right)));
  if (is_unsigned(type)) return left / right;
  Expr remainder = apply(Op::Rem, left, right);
  const Expr correction = cast(type, rounded_up(remainder, right));
  if (!is_float(type)) return left / right - correction;
  // Flooring the rounded quotient would make 1 // 0.1 come out as 10, where it is 9.
  const Expr whole = apply(Op::Round, (left - remainder) / right) - correction;
  return select(apply(Op::Equal, right, literal(type, 0)), left / right, whole);
}

Expr floor_mod(const Expr& left, const Expr& right) {
  require_same_type("mod", left, right);
  if (const auto divisor = index_divisor(left, right)) {
    return index_value(floor_mod(to_index(left, 0), *divisor));
  }
  Expr remainder = apply(Op::Rem, left, right);
  if (is_unsigned(left->dtype)) return remainder;
  return select(rounded_up(remainder, right), remainder + right, remainder);
}

std::optional<Index> as_index(const Expr& expr) {
  if (expr->kind == ExprKind::IndexValue) return expr->indices[0];
  if (is_literal(expr) && expr->dtype == DType::Int64) return Index(expr->value.as_int());
  return std::nullopt;
}

Index to_index(const Expr& expr, const Index& length) {
  if (!is_integer(expr->dtype)) {
    fail(ErrorKind::Type, "received an index of {}, expected an integer", name_of(expr->dtype));
  }
  const Expr wide = cast(DType::Int64, expr);
  if (const std::optional<Index> index = as_index(wide)) return *index;
  return checked(wide.node(), length);
}

}  // namespace plait
