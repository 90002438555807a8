// A compiler keeps a node for each number in a list, and takes minutes and gigabytes over a large
// model's. So only short arrays are lists. The rest are their bytes, in strings.
#include "weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace plait::codegen::c {
namespace {

constexpr int64_t kMaxListedElements = 512;
// At up to four characters each, a row is within C99's limit of 4095 for a line.
constexpr int64_t kMaxRowBytes = 1000;

constexpr const char* kRowsPreamble = R"(
/* Long arrays are rows of little-endian bytes, each without a terminator. */
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "these weights need a little-endian CPU"
#endif
#if (defined(__GNUC__) && __GNUC__ >= 15) || (defined(__clang__) && __clang_major__ >= 21)
#pragma GCC diagnostic ignored "-Wunterminated-string-initialization"
#endif
)";

bool is_listed(const Buffer& constant) {
  if (constant->size > kMaxListedElements) return false;
  // C has no way to spell a NaN's payload.
  for (int64_t i = 0; i < constant->size; ++i) {
    if (std::isnan(constant->data.get(i).as_float())) return false;
  }
  return true;
}

std::string name_at(size_t position) { return fmt::format("constant{}", position); }

// Rows of one length, chosen so that the last has little padding.
struct Rows {
  explicit Rows(int64_t bytes)
      : count(ceil_div(bytes, kMaxRowBytes)), length(ceil_div(bytes, count)) {}
  int64_t count, length;
};

std::string declarator(const Buffer& constant, const std::string& name) {
  if (!is_listed(constant)) return fmt::format("static const union {0} {0}", name);
  return fmt::format("static const {} {}[{}]", type_name(constant->dtype), name,
                     std::max<int64_t>(constant->size, 1));
}

void append_list(const Buffer& constant, std::string& text) {
  std::vector<std::string> values;
  for (int64_t i = 0; i < constant->size; ++i) {
    values.push_back(literal_of(constant->data.get(i)).text);
  }
  if (values.empty()) values.emplace_back("0");
  Lines lines;
  lines.list("    ", values, "};");
  text += " = {\n" + lines.text();
}

void append_string(std::span<const std::byte> bytes, std::string& text) {
  text += '"';
  for (const std::byte byte : bytes) {
    const auto code = static_cast<char>(byte);
    // Question marks would form trigraphs.
    if (code >= ' ' && code <= '~' && code != '"' && code != '\\' && code != '?') {
      text += code;
      continue;
    }
    text += '\\';
    for (const int shift : {6, 3, 0}) {
      text += static_cast<char>('0' + (std::to_integer<int>(byte >> shift) & 7));
    }
  }
  text += '"';
}

void append_rows(const Buffer& constant, std::string& text) {
  const int64_t bytes = constant->bytes();
  const int64_t length = Rows(bytes).length;
  text += " = {{\n";
  for (int64_t start = 0; start < bytes; start += length) {
    const std::byte* row = constant->data.data.get() + start;
    append_string({row, row + std::min(length, bytes - start)}, text);
    text += ",\n";
  }
  text += "}};\n";
}

}  // namespace

Code Weights::use(const Buffer& constant) {
  const auto [entry, is_new] = pointers_.try_emplace(constant);
  if (is_new) {
    entry->second = {name_at(constants_.size()) + (is_listed(constant) ? "" : ".values")};
    constants_.push_back(constant);
  }
  return entry->second;
}

std::string Weights::declarations(const std::unordered_map<Buffer, int64_t>& alignments) const {
  if (constants_.empty()) return "";
  std::string text = "\n/* The values are at the end of the file. */\n";
  for (size_t i = 0; i < constants_.size(); ++i) {
    const Buffer& constant = constants_[i];
    if (!is_listed(constant)) {
      const Rows rows(constant->bytes());
      text +=
          fmt::format("union {} {{ unsigned char rows[{}][{}]; {} values[{}]; }};\n", name_at(i),
                      rows.count, rows.length, type_name(constant->dtype), constant->size);
    }
    std::string alignment = byte_size(constant->dtype) < 4 ? " WORD_ALIGNED" : "";
    if (const auto needed = alignments.find(constant);
        needed != alignments.end() && needed->second > 4) {
      alignment = fmt::format(" __attribute__((aligned({})))", needed->second);
    }
    text += fmt::format("{}{}; /* \"{}\" */\n", declarator(constant, name_at(i)), alignment,
                        escaped(constant->name));
  }
  return text;
}

void Weights::append_definitions(std::string& text) const {
  if (!std::ranges::all_of(constants_, is_listed)) text += kRowsPreamble;
  for (size_t i = 0; i < constants_.size(); ++i) {
    const Buffer& constant = constants_[i];
    text += '\n' + declarator(constant, name_at(i));
    (is_listed(constant) ? append_list : append_rows)(constant, text);
  }
}

}  // namespace plait::codegen::c
