#include "syntax.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "plait/ir/error.h"

namespace plait::text {
namespace {

// A NaN is spelled with the bits of its fraction as a double, unless they are the usual ones.
constexpr uint64_t kFractionMask = (uint64_t{1} << 52) - 1;
constexpr uint64_t kQuietBit = uint64_t{1} << 51;
constexpr std::string_view kPayloadPrefix = "nan.0x";

bool starts_word(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_word(char c) { return starts_word(c) || (c >= '0' && c <= '9'); }

template <class Number, class... Format>
std::optional<Number> read_whole(std::string_view text, Format... format) {
  Number value{};
  const char* const begin = std::to_address(text.begin());
  const char* const end = std::to_address(text.end());
  const auto result = std::from_chars(begin, end, value, format...);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

std::optional<double> read_float(DType type, std::string_view text) {
  const bool is_negative = text.starts_with('-');
  const std::string_view magnitude = text.substr(is_negative ? 1 : 0);
  if (magnitude.starts_with("nan")) {
    std::optional<uint64_t> fraction = kQuietBit;
    if (magnitude != "nan")
      fraction = read_whole<uint64_t>(magnitude.substr(kPayloadPrefix.size()), 16);
    if (!fraction || *fraction == 0 || *fraction > kFractionMask) return std::nullopt;
    const double infinity = std::numeric_limits<double>::infinity();
    return std::bit_cast<double>(std::bit_cast<uint64_t>(is_negative ? -infinity : infinity) |
                                 *fraction);
  }
  // Going through a double would round twice.
  if (type == DType::Float32) return read_whole<float>(text);
  return read_whole<double>(text);
}

}  // namespace

size_t word_length(std::string_view text) {
  if (text.empty() || !starts_word(text.front())) return 0;
  size_t length = 1;
  // A dot joins words, as in "i.outer", but two make a range.
  const auto continues = [&](size_t at) { return at < text.size() && continues_word(text[at]); };
  while (continues(length) || (continues(length + 1) && text[length] == '.')) ++length;
  return length;
}

bool is_reserved(std::string_view word) {
  static constexpr auto kReserved =
      std::to_array<std::string_view>({"and", "else", "false", "for", "if", "inf", "invoke", "let",
                                       "local", "nan", "prefetch", "then", "true"});
  return std::ranges::binary_search(kReserved, word) || word.starts_with(kPayloadPrefix);
}

std::string spell_name(std::string_view name) {
  if (!name.empty() && word_length(name) == name.size() && !is_reserved(name)) {
    return std::string(name);
  }
  std::string quoted = "\"";
  for (const char c : name) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      quoted += fmt::format("\\x{:02x}", byte);
      continue;
    }
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

std::string read_name(std::string_view text) {
  if (!text.starts_with('"')) return std::string(text);
  std::string name;
  for (size_t at = 1; at + 1 < text.size(); ++at) {
    const bool is_escape = text[at] == '\\';
    if (is_escape) ++at;
    if (!is_escape || text[at] == '"' || text[at] == '\\') {
      name += text[at];
      continue;
    }
    const auto byte = read_whole<uint8_t>(text.substr(at + 1, 2), 16);
    if (text[at] != 'x' || !byte) fail(ErrorKind::Value, R"(expected \", \\ or \xNN as an escape)");
    name += static_cast<char>(*byte);
    at += 2;
  }
  return name;
}

std::string spell_number(Scalar value) {
  const DType type = value.dtype();
  if (type == DType::Bool) return value.as_int() != 0 ? "true" : "false";
  if (is_signed(type)) return std::to_string(value.as_int());
  if (is_unsigned(type)) return std::to_string(value.bits());

  const double number = value.as_float();
  if (std::isnan(number)) {
    const std::string sign = std::signbit(number) ? "-" : "";
    const uint64_t fraction = value.bits() & kFractionMask;
    if (fraction == kQuietBit) return sign + "nan";
    return fmt::format("{}{}{:x}", sign, kPayloadPrefix, fraction);
  }
  std::string digits = type == DType::Float64 ? fmt::format("{}", number)
                                              : fmt::format("{}", static_cast<float>(number));
  if (digits.find_first_not_of("-0123456789") == std::string::npos) digits += ".0";
  return digits;
}

Scalar read_number(DType type, std::string_view text) {
  if (type == DType::Bool) {
    if (text == "true" || text == "false") return Scalar::from_int(type, text == "true" ? 1 : 0);
  } else if (is_float(type)) {
    if (const auto number = read_float(type, text)) {
      const Scalar value = Scalar::from_float(type, *number);
      if (std::isinf(value.as_float()) == std::isinf(*number)) return value;
    }
  } else if (type == DType::UInt64) {
    if (const auto number = read_whole<uint64_t>(text)) {
      return Scalar::from_int(type, static_cast<int64_t>(*number));
    }
  } else if (const auto number = read_whole<int64_t>(text)) {
    const Scalar value = Scalar::from_int(type, *number);
    if (value.as_int() == *number) return value;
  }
  fail(ErrorKind::Value, "expected a value of {}, got {}", name_of(type), text);
}

}  // namespace plait::text
