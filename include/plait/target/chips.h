// The table of chips, in compiler/target/chips.cpp.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/target/machine.h"

namespace plait {

/// A chip that the table itself names. Most get only C, for their own toolchains.
std::optional<Machine> find_chip(std::string_view cpu);
std::vector<std::string> chip_names();

/// What portable C is planned for: short loops of products that suit any scalar core.
Machine for_any_chip(Machine host);

/// The model of a CPU that LLVM names, without its names. `has` says whether the CPU has all of
/// some features, such as "+avx2,+fma".
Machine find_family(std::string_view architecture,
                    const std::function<bool(std::string_view features)>& has);

}  // namespace plait
