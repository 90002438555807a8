#pragma once

#include "plait/passes/schedule.h"

namespace plait {

/// The name of each layer that packing makes or changes ends with this.
inline constexpr std::string_view kPackedSuffix = "packed";

struct LaidOutGraph {
  Graph graph;
  Layouts layouts;
};

LaidOutGraph pack_operands(const Graph& graph, const Layouts& layouts,
                           const ScheduleOptions& options);

}  // namespace plait
