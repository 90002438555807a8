#pragma once

#include "plait/passes/schedule.h"

namespace plait {

/// For the stages of a transform: one tile in registers, for a vector of channels at a time.
Schedule schedule_transform(const Stages& stages, const ScheduleOptions& options);

}  // namespace plait
