// The first half of a match: the same arithmetic, whatever the axes and the subscripts.
#pragma once

#include <unordered_map>

#include "plait/passes/accelerator.h"

namespace plait::accelerator {

/// One way to read an expression as a primitive's meaning.
struct Reading {
  /// By symbol. A scalar's is a Literal. A tensor's is one static Read or Load, or is constant.
  std::unordered_map<Tensor, Expr> values;
  /// By symbol: where these do not hold, the operand is its padding.
  std::unordered_map<Tensor, Conditions> inside;
  /// Arithmetic on sizes that the meaning has, and the Literal that it must come to.
  std::vector<std::pair<Expr, Expr>> numbers;
};

/// At least one. Throws Miss if there is none.
std::vector<Reading> unify(const Primitive& primitive, const Expr& expr);

}  // namespace plait::accelerator
