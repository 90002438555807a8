// Sorting and selection. Equal values keep their order, -0 equals 0, and NaN is the greatest.
#pragma once

#include "plait/ir/graph.h"

namespace plait::ops {

enum class Order : uint8_t { Ascending, Descending };

struct Selected {
  Tensor values;
  Tensor indices;  // int64
};

/// The first `k` elements along `axis` in that order. The work is linear in the extent, and
/// k log^2 k for each halving of it.
Selected top_k(const Tensor& x, const Index& k, int64_t axis = -1, Order order = Order::Descending);

Selected sort(const Tensor& x, int64_t axis = -1, Order order = Order::Ascending);

}  // namespace plait::ops
