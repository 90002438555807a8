// Stopping a long compilation, as for Ctrl-C.
#pragma once

#include <chrono>
#include <functional>

namespace plait {

/// While this lives, its thread calls `check` now and then. To stop the work, `check` throws.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend void poll_interrupt();

  std::function<void()> check_;
  std::chrono::steady_clock::time_point due_;
  InterruptScope* outer_;
};

/// Calls this thread's check, if it has one and that is due.
void poll_interrupt();
/// The same for every thousandth call or so, where reading the clock would cost too much.
void poll_interrupt_seldom();

}  // namespace plait
