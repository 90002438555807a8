#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "plait/codegen/backend.h"

namespace plait {

/// A new folder that only this user can enter. It is removed with all that it holds.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

using codegen::File;

// These throw std::system_error, as TemporaryFolder does.

void write_file(const std::filesystem::path& path, std::string_view contents);
/// Writes all of `files`, or leaves everything as it was.
void write_together(const std::filesystem::path& directory, std::span<const File> files);

}  // namespace plait
