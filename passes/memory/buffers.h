// The buffers that nests use.
#pragma once

#include <functional>
#include <vector>

#include "plait/passes/nest.h"

namespace plait {

/// Those in the value, and those in the target's offset.
std::vector<Expr> loads_in(const Nest& nest);

/// Those that it reads or writes, with repeats.
std::vector<Buffer> buffers_in(const Group& group);

/// Replaces each buffer, in nests and ports.
GroupedProgram replace_buffers(GroupedProgram program,
                               const std::function<Buffer(const Buffer&)>& replacement);

}  // namespace plait
