#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "plait/ir/graph.h"

namespace plait::bench {

/// Whether the result is left in the first input's memory. If so, that is `by_hand`'s output too.
enum class Sharing : uint8_t { None, View, Donation };

/// A computation that other compilers spend needless copies on, written twice.
struct Case {
  std::string name;
  std::vector<Tensor> inputs;
  Tensor output;
  std::function<void(std::span<const void* const> inputs, void* output)> by_hand;
  Sharing sharing = Sharing::None;
};

std::vector<Case> fusion_cases();

}  // namespace plait::bench
