// The files under runtime/stubs, which are the same for every model but for its name.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "plait/codegen/backend.h"

namespace plait::codegen {

struct Template {
  std::string_view path, contents;
};
std::span<const Template> all_templates();

/// The files of one folder, with `name` for the "stub" that starts an identifier or a file's name,
/// in either case.
std::vector<File> instantiate(std::string_view folder, std::string_view name);

}  // namespace plait::codegen
