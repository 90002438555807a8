#pragma once

#include <unordered_set>

#include <unordered_map>
#include "plait/ir/program.h"

namespace plait::codegen::c {

using BufferSet = std::unordered_set<Buffer>;

/// What holds of a kernel's parameters in every call of it.
struct ArgumentFacts {
  BufferSet word_aligned;
  BufferSet shift_counts;  // Constants that hold only 0 to 31.

  /// What each is for, in a word: that of the first call.
  std::unordered_map<Buffer, std::string> roles;

  /// Whether `count` is known to be 0 to 31.
  bool is_shift_count(const Expr& count) const;
};

/// One for each kernel.
std::vector<ArgumentFacts> find_argument_facts(const Program& program);

}  // namespace plait::codegen::c
