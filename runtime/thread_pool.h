// The process's one pool of threads. Kernels last microseconds, so a launch is handed over and
// joined through a cache line for each thread, with no lock and no system call.
#pragma once

#include <cstdint>

#include "plait/runtime/executable.h"

namespace plait::runtime {

class ThreadPool;

/// The calling thread, and the pool's threads from the first launch that finds them free until the
/// team is destroyed. It never waits for another team.
class Team {
 public:
  explicit Team(int threads) : threads_(threads) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  /// Runs tasks [0, tasks). Returns whether every call of `function` returned 0.
  bool launch(KernelFunction function, void* const* arguments, int64_t tasks);

 private:
  int threads_;
  ThreadPool* pool_ = nullptr;
};

}  // namespace plait::runtime
