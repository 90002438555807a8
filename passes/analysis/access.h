// Questions about how an expression reads its operands.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plait/ir/graph.h"
#include "plait/target/machine.h"

namespace plait {

/// Whether `body` only picks elements of tensors, or literals, at static indices.
bool is_view(const Expr& body);
inline bool is_view(const Tensor& tensor) {
  return tensor->kind == TensorKind::Compute && is_view(tensor->body);
}

/// Whether `index` is affine and its terms are digits, so no two points give the same value.
bool is_injective(const Index& index);

/// Its atoms that are not variables.
int count_nonlinear(const Index& index);

/// What the cost models count: a free axis has the length that it usually has.
int64_t usual_length(const Index& length);
int64_t usual_extent(const Var& axis);
/// The same for an axis of a nest.
int64_t usual_extent(const Var& axis, const Conditions& domain);
int64_t usual_points(std::span<const Var> axes);
int64_t usual_size(const Tensor& tensor);
inline int64_t usual_bytes(const Tensor& tensor) {
  return usual_size(tensor) * byte_size(tensor->dtype);
}

/// Whether `expr` reads nothing but constants, at static indices.
bool is_constant(const Expr& expr);

/// Whether `body` chooses between two reductions by one condition on data. Only the winograd pass
/// makes these, with the usual side first.
bool is_branch(const Expr& body);

/// Whether one of `conditions` holds only where a flag in memory is false, as that of a branch's
/// second side does. Such code seldom runs, so its size matters more than its speed.
bool is_fallback(const Conditions& conditions);

/// The reduction in `expr`, or null. A kernel has at most one, but for the second side of a branch.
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

/// Whether many values of `var` read the same elements in `factor`: it does not use `var`, or only
/// the number of a group, or only a phase within it.
bool is_shared_along(const Expr& factor, const Var& var);
/// Whether no element of `input` meets several of the channels of `weights`.
bool is_depthwise(const Expr& input, const Expr& weights);

/// Whether `reduction` is a sum of products.
bool is_contraction(const Expr& reduction);

/// Whether `reduction` is `sum(j: A[.., j] * sum(i: B[.., i] * element))`, for constant matrices.
/// Only the winograd pass makes these.
bool is_transform(const Expr& reduction);

/// The `element` of such a reduction.
inline Expr transformed(const Expr& transform) {
  return transform->operands[0]->operands[1]->operands[0]->operands[1];
}

/// The integer sum inside a float one, or null. sum_in_blocks makes these, which are the only other
/// reductions with one inside.
Expr block_sum_in(const Expr& reduction);

/// How many terms the machine's dot product takes at once, if `product` multiplies the widened
/// integers that it needs, and otherwise 1.
int64_t dot_terms(const Expr& product, VectorDot dot);

/// The outputs, and the opaque tensors and their operands, which are all stored whole and
/// row-major.
std::unordered_set<Tensor> row_major_tensors(const Graph& graph);

/// How many tensors and outputs read each tensor. One that none reads has no entry.
std::unordered_map<Tensor, int> count_readers(const Graph& graph);

/// Every index in `expr`: subscripts, offsets, conditions and values.
std::vector<Index> indices_in(const Expr& expr);

int64_t count_nodes(const Expr& expr);

}  // namespace plait
