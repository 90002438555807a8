#include "schedule/parallel_loops.h"

namespace plait {

void share_outer_loops(Schedule& steps, std::span<const std::string> loops,
                       std::span<const int64_t> extents, int threads) {
  constexpr int64_t kTasksPerThread = 8;
  if (threads <= 1) return;
  int64_t tasks = 1;
  for (size_t i = 0; i < extents.size() && tasks < threads * kTasksPerThread; ++i) {
    steps.emplace_back(step::Parallel{"out", loops[i]});
    tasks *= extents[i];
  }
}

}  // namespace plait
