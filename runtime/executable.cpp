#include "plait/runtime/executable.h"

#include <algorithm>
#include <chrono>

#include "thread_pool.h"

namespace plait::runtime {

std::optional<size_t> run(const Executable& executable, std::span<const void* const> inputs,
                          std::span<void* const> outputs, std::span<double> seconds) {
  thread_local std::vector<void*> arguments;
  const std::byte* const arena = executable.arena.of_this_thread();
  for (const Launch& launch : executable.launches) {
    if (launch.arguments.size() >= arguments.size()) arguments.resize(launch.arguments.size() + 1);
  }

  auto base_of = [&](const Location& location) -> const void* {
    switch (location.base) {
      case Location::Base::Input: return inputs[location.port];
      case Location::Base::Output: return outputs[location.port];
      case Location::Base::Arena: return arena;
      case Location::Base::Absolute: break;
    }
    return location.address;
  };
  auto resolve = [&](const Location& location) -> void* {
    return static_cast<std::byte*>(const_cast<void*>(base_of(location))) + location.byte_offset;
  };

  Team team(executable.threads);
  for (size_t position = 0; position < executable.launches.size(); ++position) {
    const Launch& launch = executable.launches[position];
    // A large model's weights push these out of the cache between one run and the next.
    if (position + 2 < executable.launches.size()) {
      __builtin_prefetch(&executable.launches[position + 2]);
      for (const Location& next : executable.launches[position + 1].arguments)
        __builtin_prefetch(&next);
    }
    std::ranges::transform(launch.arguments, arguments.begin(), resolve);
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = seconds.empty() ? Clock::time_point() : Clock::now();
    for (int64_t wave = 0; wave < launch.waves; ++wave) {
      arguments[launch.arguments.size()] = &wave;
      if (!team.launch(launch.function, arguments.data(), launch.tasks)) return position;
    }
    if (!seconds.empty()) {
      seconds[position] = std::chrono::duration<double>(Clock::now() - start).count();
    }
  }
  return std::nullopt;
}

}  // namespace plait::runtime
