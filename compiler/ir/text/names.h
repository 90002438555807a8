#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "syntax.h"

namespace plait::text {

/// Gives things that have identity names that differ, by adding _1, _2 and so on.
class Names {
 public:
  /// Names that are only numbers, in the order of first use.
  static Names numbered() {
    Names names;
    names.is_numbered_ = true;
    return names;
  }

  /// The name of `id` as it is printed. The first call chooses it.
  const std::string& of(uint64_t id, const std::string& wanted) {
    const auto [entry, is_new] = names_.try_emplace(id);
    if (is_new && is_numbered_) {
      entry->second = '_' + std::to_string(count_++);
    } else if (is_new) {
      entry->second = spell_name(wanted);
      while (!taken_.insert(entry->second).second) {
        entry->second = spell_name(wanted + '_' + std::to_string(++suffixes_[wanted]));
      }
    }
    return entry->second;
  }

  /// Frees the name, at the end of its scope.
  void release(uint64_t id, const std::string& wanted) {
    if (const auto entry = names_.extract(id)) taken_.erase(entry.mapped());
    suffixes_.erase(wanted);
  }

 private:
  std::unordered_map<uint64_t, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int64_t> suffixes_;
  bool is_numbered_ = false;
  int64_t count_ = 0;
};

}  // namespace plait::text
