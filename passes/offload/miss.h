#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

namespace plait::accelerator {

/// How far a match came. The reason from the furthest attempt is the one worth telling.
enum class Progress : uint8_t { Formula, Axes, Sizes, Limits };

/// Ends one attempt to match. It never leaves passes/offload.
struct Miss : std::runtime_error {
  Miss(Progress progress, const std::string& reason, int agreed = 0)
      : runtime_error(reason), progress(progress), agreed(agreed) {}
  Progress progress;
  int agreed;  // How much of the formula did, if that is where it ended.
};

template <class... Args>
[[noreturn]] void miss(Progress progress, fmt::format_string<Args...> format, Args&&... args) {
  throw Miss(progress, fmt::format(format, std::forward<Args>(args)...));
}

/// The first of the misses that came furthest.
class FurthestMiss {
 public:
  void add(const Miss& next) {
    if (!is_set_ || std::pair(next.progress, next.agreed) > std::pair(miss_.progress, miss_.agreed))
      miss_ = next;
    is_set_ = true;
  }
  const Miss& get() const { return miss_; }

 private:
  Miss miss_{Progress::Formula, ""};
  bool is_set_ = false;
};

/// One for each of an accelerator's primitives.
using Misses = std::vector<FurthestMiss>;

}  // namespace plait::accelerator
