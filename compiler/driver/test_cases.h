#pragma once

#include <vector>

#include "plait/codegen/c.h"
#include "plait/driver/options.h"

namespace plait {

/// Seeded inputs, and what the graph gives for them on this machine, with the arithmetic that
/// `options` imply. A model with state gets a few, which run in turn.
std::vector<codegen::TestCase> make_test_cases(const Graph& graph, const Options& options);

}  // namespace plait
