// A compiler keeps a node for each number in a list, and takes minutes and gigabytes over a large
// model's. So only short arrays are lists. The rest are their bytes, in strings.
#include "weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include "names.h"

namespace plait::codegen::c {
namespace {

constexpr int64_t kMaxListedElements = 512;
// At up to four characters each, a row is within C99's limit of 4095 for a line.
constexpr int64_t kMaxRowBytes = 1000;

constexpr const char* kDeclarationsPreamble = R"(
/* The values are at the end of the file. Define {NAME}_WEIGHTS_SECTION as the name of a linker
   section, in quotes, to put them there. */
#ifdef {NAME}_WEIGHTS_SECTION
#define PLACED __attribute__((section({NAME}_WEIGHTS_SECTION)))
#else
#define PLACED
#endif
/* C++ wants a terminator for each string, so there the rows of a long array are one string. */
#ifdef __cplusplus
#define CONSTANT extern const
#define ROWS(count, length) [1][(count) * (length) + 1]
#define NEXT
namespace {{
#else
#define CONSTANT static const
#define ROWS(count, length) [count][length]
#define NEXT ,
#endif
)";

constexpr const char* kOpenNamespace = "\n#ifdef __cplusplus\nnamespace {\n#endif\n";
constexpr const char* kCloseNamespace = "#ifdef __cplusplus\n}\n#endif\n";

constexpr const char* kRowsPreamble = R"(
/* Long arrays are rows of little-endian bytes. */
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "these weights need a little-endian CPU"
#endif
#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC diagnostic ignored "-Woverlength-strings"
#elif (defined(__GNUC__) && __GNUC__ >= 15) || (defined(__clang__) && __clang_major__ >= 21)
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

// Rows of one length, chosen so that the last has little padding.
struct Rows {
  explicit Rows(int64_t bytes)
      : count(ceil_div(bytes, kMaxRowBytes)), length(ceil_div(bytes, count)) {}
  int64_t count, length;
};

std::string declarator(const Buffer& constant, const std::string& name) {
  if (!is_listed(constant)) return fmt::format("CONSTANT union {0}_bytes {0}", name);
  return fmt::format("CONSTANT {} {}[{}]", type_name(constant->dtype), name,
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
    text += " NEXT\n";
  }
  text += "}};\n";
}

}  // namespace

Code Weights::use(const Buffer& constant, std::string_view owner) {
  const auto [entry, is_new] = names_.try_emplace(constant);
  if (is_new) {
    const std::string base = fmt::format("{}_{}", owner, role_of(constant));
    const int uses = ++uses_[base];
    entry->second = uses == 1 ? base : fmt::format("{}_{}", base, uses);
    constants_.push_back(constant);
  }
  return {entry->second + (is_listed(constant) ? "" : ".values")};
}

std::string Weights::declarations(std::string_view model,
                                  const std::unordered_map<Buffer, int64_t>& alignments) const {
  if (constants_.empty()) return "";
  std::string text = fmt::format(kDeclarationsPreamble, fmt::arg("NAME", in_capitals(model)));
  for (const Buffer& constant : constants_) {
    const std::string& name = names_.at(constant);
    if (!is_listed(constant)) {
      const Rows rows(constant->bytes());
      text +=
          fmt::format("union {}_bytes {{ unsigned char rows ROWS({}, {}); {} values[{}]; }};\n",
                      name, rows.count, rows.length, type_name(constant->dtype), constant->size);
    }
    std::string alignment = byte_size(constant->dtype) < 4 ? " WORD_ALIGNED" : "";
    if (const auto needed = alignments.find(constant);
        needed != alignments.end() && needed->second > 4) {
      alignment = fmt::format(" __attribute__((aligned({})))", needed->second);
    }
    text += fmt::format("{}{} PLACED; /* \"{}\" */\n", declarator(constant, name), alignment,
                        escaped(constant->name));
  }
  return text + kCloseNamespace;
}

void Weights::append_definitions(std::string& text) const {
  if (constants_.empty()) return;
  if (!std::ranges::all_of(constants_, is_listed)) text += kRowsPreamble;
  text += kOpenNamespace;
  for (const Buffer& constant : constants_) {
    text += '\n' + declarator(constant, names_.at(constant));
    (is_listed(constant) ? append_list : append_rows)(constant, text);
  }
  text += kCloseNamespace;
}

}  // namespace plait::codegen::c
