#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "plait/codegen/c.h"
#include "plait/ir/error.h"
#include "text.h"

namespace plait::codegen {
namespace {

bool is_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

}  // namespace

void check_model_name(std::string_view name) {
  constexpr size_t kMaxLength = 100;
  const auto is_allowed = [](char letter) {
    return is_letter(letter) || (letter >= '0' && letter <= '9') || letter == '_';
  };
  if (name.empty() || name.size() > kMaxLength || !is_letter(name[0]) ||
      !std::ranges::all_of(name, is_allowed)) {
    fail(ErrorKind::Value,
         "received the name {:?}, expected a C identifier: an ASCII letter, then letters, digits "
         "and underscores, at most {} in all",
         name, kMaxLength);
  }
  // C's own headers, those that C libraries include from them, and those of POSIX that Plait uses.
  static constexpr std::array kHeaders = {
      "alloca",    "assert",      "complex",  "ctype",    "endian", "errno",  "features",
      "fenv",      "float",       "inttypes", "iso646",   "limits", "locale", "math",
      "newlib",    "setjmp",      "signal",   "stdalign", "stdarg", "stdbit", "stdbool",
      "stdatomic", "stdckdint",   "stddef",   "stdint",   "stdio",  "stdlib", "string",
      "strings",   "stdnoreturn", "tgmath",   "threads",  "time",   "uchar",  "wchar",
      "wctype",    "dlfcn",       "fcntl",    "pthread",  "sched",  "unistd"};
  for (const char* header : kHeaders) {
    if (c::in_capitals(name) != c::in_capitals(header)) continue;
    fail(ErrorKind::Value,
         "received the name {:?}, expected another, since its header would hide the C library's "
         "<{}.h>",
         name, header);
  }
}

}  // namespace plait::codegen
