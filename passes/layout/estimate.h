// What the scheduler expects a layer to take, were its tensors laid out in some way.
#pragma once

#include "analysis/parts.h"
#include "plait/passes/schedule.h"

namespace plait {

/// The cycles of computing `body` for each point of `layer`, and storing it at `target`.
double estimate_layer(const Tensor& layer, const Expr& body, const Place& target,
                      const Layouts& layouts, const ScheduleOptions& options);

/// The cycles of filling `copy` from another tensor, whose innermost axis may differ.
double estimate_copy(const Tensor& copy, bool transposes, const Machine& machine);

}  // namespace plait
