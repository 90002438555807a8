#pragma once

#include "plait/passes/schedule.h"

namespace plait {

/// For a nest with no reduction that gathers bytes along its rows, as resizing a frame does. None
/// for any other nest.
std::optional<ScheduledStages> schedule_pixels(const Stages& stages,
                                               const ScheduleOptions& options);

}  // namespace plait
