// Finding a part of an expression, and replacing it.
#pragma once

#include <vector>

#include "plait/ir/expr.h"

namespace plait {

bool holds(const Expr& expr, const Expr& part);
Expr replaced(const Expr& expr, const Expr& part, const Expr& replacement);

/// The distinct elements of `source` that `expr` reads.
std::vector<Expr> reads_of(const Expr& expr, const Tensor& source);

}  // namespace plait
