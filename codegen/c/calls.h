// An accelerator's calls, each as a C function around the statements that its description gave.
#pragma once

#include <span>
#include <string>

#include "plait/ir/extern.h"

namespace plait::codegen::c {

// Each of these is empty for no functions.

std::string declare_calls(std::span<const ExternFunction> functions);

/// With the headers that they need. `opening` goes before each function's name.
std::string define_calls(std::span<const ExternFunction> functions, std::string_view opening);

/// A comment for the header, on what else the program has to be built with.
std::string describe_device(std::span<const ExternFunction> functions);

}  // namespace plait::codegen::c
