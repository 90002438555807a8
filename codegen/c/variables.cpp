#include "variables.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace plait::codegen::c {
namespace {

// No list of keywords and macros is complete for every C library, so this lists what is safe: a
// name whose first word is one letter, or is one of the compiler's own.
std::string safe_name(std::string_view hint) {
  static constexpr std::array kOwnWords = {"acc",     "begin",   "bias",  "block",   "end",
                                           "factor",  "input",   "lane",  "offset",  "output",
                                           "partial", "scratch", "shift", "slide",   "slot",
                                           "state",   "task",    "wave",  "weights", "worker"};
  std::string name = identifier_part(hint);
  const std::string word = name.substr(0, name.find_first_of("_0123456789"));
  if (word.size() == 1 || std::ranges::count(kOwnWords, word) > 0) return name;
  return name.empty() ? "v" : "v_" + name;
}

}  // namespace

std::string Variables::take(std::string_view hint, const Entry& wanted) {
  const std::string base = safe_name(hint);
  for (int number = 1;; ++number) {
    const std::string name = number == 1 ? base : fmt::format("{}_{}", base, number);
    Entry& entry = entries_.try_emplace(name, wanted).first->second;
    if (entry.is_in_use || entry.type != wanted.type ||
        (entry.elements > 0) != (wanted.elements > 0)) {
      continue;
    }
    entry.elements = std::max(entry.elements, wanted.elements);
    entry.is_in_use = true;
    return name;
  }
}

std::string Variables::parameter(std::string_view hint) { return take(hint, {}); }

std::string Variables::acquire(std::string_view hint, DType type, int64_t elements) {
  return take(hint, {type_name(type), elements});
}

Lines Variables::declarations() const {
  std::map<std::string_view, std::vector<std::string>> by_type;
  for (const auto& [name, entry] : entries_) {
    if (entry.type.empty()) continue;
    // Compilers cannot tell that a guarded load follows a store with the same guard, and warn.
    by_type[entry.type].push_back(
        entry.elements > 0 ? fmt::format("{}[{}] = {{0}}", name, entry.elements) : name);
  }
  Lines lines;
  for (const auto& [type, names] : by_type) lines.list(fmt::format("{} ", type), names, ";");
  return lines;
}

}  // namespace plait::codegen::c
