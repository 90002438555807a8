#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "scanner.h"
#include "syntax.h"

namespace plait::text {

/// What names stand for while parsing.
template <class Thing>
class Scope {
 public:
  /// `kind`, such as "tensor", is for errors.
  explicit Scope(std::string_view kind) : kind_(kind) {}

  /// Hides any earlier meaning of `name`, until `pop`.
  void push(const std::string& name, const Thing& thing) { things_[name].push_back(thing); }
  void pop(const std::string& name) { things_[name].pop_back(); }

  /// Takes a name that has no meaning yet.
  std::string take_new_name(Scanner& scanner) {
    std::string name = scanner.name();
    if (!things_[name].empty())
      fail(ErrorKind::Value, "the {} {} is defined twice", kind_, spell_name(name));
    return name;
  }

  /// Takes a name, and gives its meaning.
  Thing take(Scanner& scanner) {
    const std::string name = scanner.name();
    const std::vector<Thing>& meanings = things_[name];
    if (meanings.empty()) fail(ErrorKind::Value, "no {} is named {} here", kind_, spell_name(name));
    return meanings.back();
  }

 private:
  std::string_view kind_;
  std::unordered_map<std::string, std::vector<Thing>> things_;
};

}  // namespace plait::text
