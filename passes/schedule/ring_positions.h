// Loads the position of a ring once, before a nest's loops. The schedulers then see a variable of a
// loop outside, as in a chain, where they would have seen a subscript that depends on data.
//
//   y[c] = sum(k: x[(checked(min(p[0], 2)) + k) % 3, c])   =>   let slot = checked(min(p[0], 2)) {
//   .. }
#pragma once

#include "plait/passes/nest.h"

namespace plait {

/// Puts variables in their place, and gives those.
Substitution take_ring_positions(Nest& nest);
Stmt with_ring_positions(const Stmt& loops, const Substitution& positions);

}  // namespace plait
