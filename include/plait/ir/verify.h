#pragma once

#include "plait/ir/graph.h"
#include "plait/ir/program.h"

namespace plait {

/// Throws Error, naming the tensor, unless: inputs are placeholders with distinct names, outputs
/// have distinct names, every placeholder in use is an input, and no static index can leave its
/// tensor where the conditions around it hold.
void verify(const Graph& graph);

/// Throws InternalError, naming the statement, unless: variables and buffers are in scope, types
/// agree, no graph-only node is left, nothing stores to a constant, Vector loops are well formed,
/// no access is certain to be out of bounds, and arguments fit their parameters.
void verify(const Kernel& kernel);
void verify(const Program& program);

}  // namespace plait
