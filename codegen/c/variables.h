#pragma once

#include <map>
#include <string>
#include <string_view>

#include "text.h"

namespace plait::codegen::c {

/// The names in one C function. Variables are declared once, at its top, and used again when their
/// scope has ended: an unoptimized build gives every declaration its own place on the stack.
class Variables {
 public:
  /// A name like `hint` that is not in use, and that C and its library do not reserve.
  std::string parameter(std::string_view hint);
  /// The same, for a variable. It is an array if it has `elements`.
  std::string acquire(std::string_view hint, DType type, int64_t elements = 0);
  void release(const std::string& name) { entries_.at(name).is_in_use = false; }

  Lines declarations() const;

 private:
  struct Entry {
    std::string_view type;  // Empty for a parameter.
    int64_t elements = 0;
    bool is_in_use = false;
  };
  std::string take(std::string_view hint, const Entry& wanted);

  std::map<std::string, Entry> entries_;
};

}  // namespace plait::codegen::c
