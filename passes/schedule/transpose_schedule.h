#pragma once

#include "plait/passes/schedule.h"

namespace plait {

/// For a nest with no reduction that loads along one axis and stores along another. None for any
/// other nest.
std::optional<ScheduledStages> schedule_transposition(const Stages& stages,
                                                      const ScheduleOptions& options);

}  // namespace plait
