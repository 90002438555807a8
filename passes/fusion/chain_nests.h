#pragma once

#include "analysis/demand.h"
#include "plait/passes/chains.h"

namespace plait {

/// The nests of a chain, in order and with their scopes. They still Read their operands.
std::vector<Nest> nests_of(const Chain& chain, const Places& places, const Demands& demands);

}  // namespace plait
