#pragma once

#include "plait/ir/program.h"
#include "scanner.h"

namespace plait::text {

/// From the word "kernel" to the closing brace.
Kernel take_kernel(Scanner& scanner);

}  // namespace plait::text
