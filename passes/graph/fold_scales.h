#pragma once

#include "plait/ir/expr.h"

namespace plait {

/// What fold_scales makes of one body, with the new weights and bias left as constant expressions.
Expr with_scale_in_weights(const Expr& body);

}  // namespace plait
