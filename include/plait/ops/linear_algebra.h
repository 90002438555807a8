// Operators on matrices, beyond `matmul`.
#pragma once

#include <string_view>
#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

/// NumPy's, as in "bij,bjk->bik". An ellipsis that the result leaves out is summed.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

/// Of the square matrices on the last two axes.
Tensor determinant(const Tensor& x);

}  // namespace plait::ops
