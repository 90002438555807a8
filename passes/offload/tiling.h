// How much of a matched problem one call takes.
#pragma once

#include "offload/match.h"
#include "offload/transfers.h"

namespace plait::accelerator {

/// Sets the match's tile: the primitive's fixed extents, and otherwise the whole, or what fits its
/// memories and its limits. Throws Miss if nothing does.
void choose_tile(Match& match);

/// Roughly, for a match that is pipelined.
Traffic traffic_of(const Match& match);

bool is_within_limits(const Match& match, const Substitution& sizes);

/// Throws Miss unless zeros in the operands along `axis` add nothing to the reduction.
void require_neutral_zeros(const Match& match, size_t axis);

}  // namespace plait::accelerator
