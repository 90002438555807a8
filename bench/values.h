#pragma once

#include "plait/ir/array.h"

namespace plait::bench {

/// Whole numbers from -8 to 8, different at each call and the same in each process. Short sums of
/// their products are exact in any order, so results can be compared byte for byte.
Array random_array(DType dtype, const Shape& shape);

}  // namespace plait::bench
