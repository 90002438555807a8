#pragma once

#include "analysis/demand.h"
#include "plait/passes/chains.h"

namespace plait {

/// The nests of a chain, in order and with their scopes. They still Read their operands.
/// `callback` is the buffer of the input that is fed by rows, if there is one.
std::vector<Nest> nests_of(const Chain& chain, const Places& places, const Demands& demands,
                           const Buffer& callback);

}  // namespace plait
