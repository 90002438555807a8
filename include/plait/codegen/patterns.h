// What both generators look for in an expression.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "plait/ir/expr.h"

namespace plait::codegen {

using Digests = std::unordered_set<Digest, Digest::Hash>;

class CertainNodes {
 public:
  /// The nodes that evaluating `expr` evaluates, whichever way its conditions go.
  const Digests& of(const Expr& expr);

 private:
  void collect(const Expr& expr, Digests& into);

  std::unordered_map<Digest, Digests, Digest::Hash> known_;
};

/// `int32((int64(left) * int64(right) + addend) >> 32)`, of two int32 operands.
struct HighProduct {
  Expr left, right;
  int64_t addend = 0;
};
std::optional<HighProduct> match_high_product(const Expr& expr);
/// One that rounds down or to the nearest: its addend is 0 or 2^31.
std::optional<HighProduct> match_rounded_high_product(const Expr& expr);

}  // namespace plait::codegen
