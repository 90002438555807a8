// How much of a matched problem one call takes.
#pragma once

#include "offload/match.h"

namespace plait::accelerator {

/// The primitive's fixed extents, or what fits its memories, or else the whole. Throws Miss if a
/// limit is exceeded.
Shape choose_tile(const Match& match);

/// Throws Miss unless zeros in the operands along `axis` add nothing to the reduction.
void require_neutral_zeros(const Match& match, size_t axis);

}  // namespace plait::accelerator
