// Questions about how an expression reads its operands.
#pragma once

#include <optional>
#include <vector>

#include "plait/ir/graph.h"

namespace plait {

/// Whether `body` only picks elements of tensors, or literals, at static indices.
bool is_view(const Expr& body);
inline bool is_view(const Tensor& tensor) {
  return tensor->kind == TensorKind::Compute && is_view(tensor->body);
}

/// Whether `index` is affine and its terms are digits, so no two points give the same value.
bool is_injective(const Index& index);

/// Whether `expr` reads nothing but constants, at static indices.
bool is_constant(const Expr& expr);

/// The reduction in `expr`, or null. A kernel has at most one.
Expr find_reduction(const Expr& expr);

/// A reduction's operand, apart from the conditions under which it contributes.
struct GuardedTerm {
  Conditions conditions;
  Expr value;
};
GuardedTerm term_of(Op reducer, const Expr& operand);
inline GuardedTerm term_of(const Expr& reduction) {
  return term_of(reduction->op, reduction->operands[0]);
}

/// Whether `reduction` is a sum of products.
bool is_contraction(const Expr& reduction);

/// Every index in `expr`: subscripts, offsets, conditions and values.
std::vector<Index> indices_in(const Expr& expr);

int64_t count_nodes(const Expr& expr);

}  // namespace plait
