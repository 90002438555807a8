#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "plait/driver/options.h"
#include "plait/ir/graph.h"

namespace plait {

/// Writes `name`.h, and `name`.c or `name`.o, and returns their paths. An object that calls an
/// accelerator comes with `name`_calls.c, and a weights file or a runtime brings more. It creates
/// `directory` if need be. If it throws, the directory is as it was.
std::vector<std::filesystem::path> emit(const Graph& graph, const Options& options,
                                        const std::filesystem::path& directory,
                                        std::string_view name);

}  // namespace plait
