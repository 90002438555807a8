#pragma once

#include <memory>
#include <span>
#include <string>

#include "files.h"
#include "plait/ir/extern.h"

namespace plait {

/// C, built with $CC or cc and loaded into this process. Copies share it.
class SharedLibrary {
 public:
  /// `source` defines `calls`, and is built with what their device needs. With `is_native` it may
  /// use all of this CPU's features. Throws Error, with the compiler's words.
  SharedLibrary(const std::string& source, std::span<const ExternFunction> calls, bool is_native);
  /// Of the C, C++ and objects among `files`, which are already in `folder`.
  SharedLibrary(const TemporaryFolder& folder, std::span<const File> files,
                const std::vector<std::string>& include_dirs);

  void* find(const std::string& symbol) const;

 private:
  std::shared_ptr<void> handle_;
};

}  // namespace plait
