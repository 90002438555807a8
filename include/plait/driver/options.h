#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace plait {

/// Which generator makes the code.
enum class Target : uint8_t { Llvm, C };

struct Options {
  Target target = Target::Llvm;
  /// "native", "generic", or one of LLVM's names.
  std::string cpu = "native";
  /// 0 means one for each CPU that this process may run on.
  int threads = 0;
  /// Passes to leave out, from pass_names().
  std::vector<std::string> disable;
  /// The inputs that a run may overwrite.
  std::vector<std::string> donate;
  /// Whether a copy that remains is an Error.
  bool no_copies = false;
  /// Whether inputs and outputs live in the arena, where a run overwrites the inputs.
  bool io_in_arena = false;
  /// The most bytes that the arena may have. It is an Error if no plan is so small.
  std::optional<int64_t> ram_limit;
};

/// The optimizing passes, in the order that they run. The result is right without any of them.
std::vector<std::string> pass_names();

}  // namespace plait
