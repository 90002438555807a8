#include "plait/ir/interrupt.h"

#include <utility>

namespace plait {
namespace {

// Python's check takes the GIL, for which it may wait 5 ms.
constexpr std::chrono::milliseconds kInterval{100};

thread_local InterruptScope* innermost = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)),
      due_(std::chrono::steady_clock::now() + kInterval),
      outer_(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void poll_interrupt() {
  InterruptScope* const scope = innermost;
  if (scope == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < scope->due_) return;
  scope->due_ = now + kInterval;
  scope->check_();
}

void poll_interrupt_seldom() {
  thread_local unsigned calls = 0;
  if (++calls % 1024 == 0) poll_interrupt();
}

}  // namespace plait
