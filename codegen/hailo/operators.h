// What Plait gives to Hailo's Dataflow Compiler, which works on one frame at a time.
#pragma once

#include "plait/ir/subgraph.h"

namespace plait::codegen::hailo {

std::optional<std::string> refusal(const Subgraph& subgraph, const Operation& operation);

/// What `subgraph` does to each frame, given that nothing in it is refused.
Subgraph one_frame(Subgraph subgraph);

}  // namespace plait::codegen::hailo
