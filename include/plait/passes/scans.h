#pragma once

#include <functional>
#include <optional>

#include "plait/passes/nest.h"
#include "plait/passes/schedule.h"

namespace plait {

/// Takes a step through the passes that come before scheduling.
using StepCompiler = std::function<GroupedProgram(const Graph&)>;

/// Required before fusion: afterwards each Scan is an Extern. `options` are for one thread, since a
/// loop is one task.
Graph lower_scans(const Graph& graph, const StepCompiler& compile_step,
                  const std::optional<ScheduleOptions>& options);

}  // namespace plait
