// The oracle for every pass: it does what the IR says, one element at a time.
#pragma once

#include <vector>

#include "plait/ir/graph.h"
#include "plait/ir/program.h"

namespace plait {

/// Throws Error for inputs that do not fit, or a checked index that is out of range.
std::vector<Array> interpret(const Graph& graph, const std::vector<Array>& inputs);

/// The same, in an arena laid out as planned. Also throws InternalError for an access outside its
/// buffer, and for a load of bytes that were never stored or that another buffer has overwritten.
std::vector<Array> interpret(const Program& program, const std::vector<Array>& inputs);

/// Runs every task, on one array for each parameter.
void interpret(const Kernel& kernel, const std::vector<Array>& arguments);

}  // namespace plait
