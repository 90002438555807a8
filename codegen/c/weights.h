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
  /// A pointer to the first element.
  Code use(const Buffer& constant);

  /// `alignments` has those that are needed beyond a word's.
  std::string declarations(const std::unordered_map<Buffer, int64_t>& alignments) const;
  void append_definitions(std::string& text) const;

 private:
  std::vector<Buffer> constants_;
  std::unordered_map<Buffer, Code> pointers_;
};

}  // namespace plait::codegen::c
