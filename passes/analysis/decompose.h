// Cuts a domain into pieces on which expressions have no condition, division or modulo.
//
//   c in [0, 6):  c % 2 == 0 ? a[c / 2] : b[c / 2]
//
//   c' in [0, 3), c = 2*c':      a[c']
//   c' in [0, 3), c = 2*c' + 1:  b[c']
#pragma once

#include <vector>

#include "plait/ir/expr.h"

namespace plait {

struct Piece {
  std::vector<Var> vars;
  std::vector<Index> point;  // The domain's own variables, in terms of `vars`.
  std::vector<Expr> exprs;
};

/// The pieces cover the domain once. What depends on several variables at once stays as it is, and
/// so does whatever would take more than `limit` pieces.
std::vector<Piece> decompose(const std::vector<Var>& domain, const std::vector<Expr>& exprs,
                             size_t limit);

/// `count` values from `first`, `step` apart, as an index over a new variable named like `var`.
struct Progression {
  Var var;
  Index value;
};
Progression progression(const Var& var, int64_t first, int64_t count, int64_t step = 1);

/// The least value of a variable at which `stride * variable + rest >= 0` changes its answer.
int64_t crossing(int64_t stride, int64_t rest);

}  // namespace plait
