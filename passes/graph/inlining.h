#pragma once

#include <functional>

#include "plait/ir/graph.h"

namespace plait {

/// Inlining stops at this depth, which keeps each pass linear on a long chain.
inline constexpr int kMaxInlinedDepth = 48;

/// What the Read `element` of a Compute stands for. Null if that would drop the run-time check of
/// one of its indices, or tangle them in too many divisions.
Expr definition_of(const Expr& element);

/// `consumer` with each Read replaced by what `replacement` gives, unless that is null. It records
/// the operators that this merges into it.
Tensor inline_reads(const Tensor& consumer, const std::function<Expr(const Expr&)>& replacement);

/// An Update that read its own base could not be in place, so such a producer stays apart from it.
bool reads_base_of(const Tensor& producer, const Tensor& consumer);

/// Inlines a view's Read unless the result would be too deep or too large.
Expr compose_view(const Expr& element, const Tensor& consumer);

/// Adds the operators that `tensor` computes to `ops`, without repeats, and with its own last.
void add_ops(const Tensor& tensor, std::vector<std::string>& ops);

Tensor with_body(const Tensor& tensor, const Expr& body);

}  // namespace plait
