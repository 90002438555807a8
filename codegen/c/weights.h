#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "plait/ir/stmt.h"
#include "text.h"

namespace plait::codegen::c {

/// A program's constants as `const` arrays. They are declared before the code and defined after it,
/// where they are not in a reader's way.
class Weights {
 public:
  /// A pointer to the first element. The array is named for the first `owner` that uses it.
  Code use(const Buffer& constant, std::string_view owner);

  /// `alignments` has those that are needed beyond a word's.
  std::string declarations(std::string_view model,
                           const std::unordered_map<Buffer, int64_t>& alignments) const;
  void append_definitions(std::string& text) const;

 private:
  std::vector<Buffer> constants_;
  std::unordered_map<Buffer, std::string> names_;
  std::unordered_map<std::string, int> uses_;
};

}  // namespace plait::codegen::c
