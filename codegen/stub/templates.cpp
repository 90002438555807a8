#include "stub/templates.h"

#include <cctype>

#include "c/text.h"

namespace plait::codegen {
namespace {

std::string with_name(std::string_view text, std::string_view name) {
  const auto is_word = [&](size_t at) {
    return at < text.size() &&
           (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  constexpr size_t kLength = 4;
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const std::string_view word = text.substr(at, kLength + 1);
    const bool continues =
        word.ends_with('_') || (word.ends_with('.') && is_word(at + kLength + 1));
    const bool starts = continues && (at == 0 || !is_word(at - 1));
    if (starts && (word.starts_with("stub") || word.starts_with("STUB"))) {
      result += word[0] == 's' ? std::string(name) : c::in_capitals(name);
      at += kLength;
    } else {
      result += text[at++];
    }
  }
  return result;
}

}  // namespace

std::vector<File> instantiate(std::string_view folder, std::string_view name) {
  const std::string prefix = std::string(folder) + '/';
  std::vector<File> files;
  for (const auto& [path, contents] : all_templates()) {
    if (!path.starts_with(prefix)) continue;
    files.push_back({with_name(path.substr(prefix.size()), name), with_name(contents, name)});
  }
  return files;
}

}  // namespace plait::codegen
