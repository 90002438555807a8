#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plait/driver/module.h"

namespace plait {

/// A module as it is after compiling. Only a build from the same sources can read it, so its layout
/// may change at any time.
struct SavedCode {
  std::string bytes;
  /// Kernels prefetch from one into the next, so they should lie in this order. Only their bytes
  /// count, and others may follow them.
  std::vector<Array> weights;

  /// None for a module that a C compiler had a part in.
  static std::optional<SavedCode> of(const Module& module);
  /// The module shares the weights' memory. With `has_default_threads`, it has one for each CPU.
  /// Throws an Unsupported Error if this CPU cannot run the code, or the code cannot use them all.
  Module restore(bool has_default_threads) const;
};

}  // namespace plait
