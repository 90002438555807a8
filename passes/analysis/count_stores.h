#pragma once

#include <functional>

#include "plait/ir/program.h"

namespace plait {

/// Follows a kernel's control flow, and tells `add` how often each store that `is_wanted` runs,
/// perhaps in several parts. A condition on loaded values is taken to hold.
void count_stores(const Kernel& kernel, const std::function<bool(const Stmt&)>& is_wanted,
                  const std::function<void(const Stmt&, int64_t times)>& add);

}  // namespace plait
