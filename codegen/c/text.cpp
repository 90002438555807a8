#include "text.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace plait::codegen::c {
namespace {

constexpr size_t kLineWidth = 96;

Code signed_text(std::string text) {
  const Precedence precedence = text[0] == '-' ? Precedence::Unary : Precedence::Primary;
  return {std::move(text), precedence};
}

Code float_literal(double value, bool is_single) {
  const std::string sign = std::signbit(value) ? "-" : "";
  if (!std::isfinite(value)) {
    const Code special = signed_text(sign + (std::isnan(value) ? "NAN" : "INFINITY"));
    return is_single ? special : converted("double", special);
  }
  // The shortest digits that read back as the same value.
  std::string text = is_single ? fmt::to_string(static_cast<float>(value)) : fmt::to_string(value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return signed_text(is_single ? text + 'f' : text);
}

}  // namespace

Code infix(const Code& left, std::string_view symbol, Precedence precedence, const Code& right) {
  const auto tighter = static_cast<Precedence>(static_cast<int>(precedence) + 1);
  // Compilers warn of a chain of comparisons.
  const Precedence on_left = precedence == Precedence::Comparison ? tighter : precedence;
  return {fmt::format("{} {} {}", left.at(on_left), symbol, right.at(tighter)), precedence};
}

Code converted(std::string_view type, const Code& operand) {
  return {fmt::format("({}){}", type, operand.at(Precedence::Unary)), Precedence::Unary};
}

Code integer_literal(int64_t value) {
  // Its magnitude has no signed type.
  if (value == std::numeric_limits<int64_t>::min()) return {"INT64_MIN"};
  return signed_text(fmt::to_string(value));
}

Code literal_of(Scalar value) {
  switch (value.dtype()) {
    case DType::Float16:
    case DType::BFloat16: {
      uint16_t bits = 0;
      value.store(reinterpret_cast<std::byte*>(&bits));
      return {fmt::format("{:#06x}", bits)};
    }
    case DType::Float32: return float_literal(value.as_float(), true);
    case DType::Float64: return float_literal(value.as_float(), false);
    case DType::UInt32:
    case DType::UInt64: return {fmt::format("{}u", value.bits())};
    default: return integer_literal(value.as_int());
  }
}

std::string_view type_name(DType type) {
  // In the order of DType.
  static constexpr std::array<std::string_view, 13> kNames{
      "uint8_t",  "int8_t",   "int16_t",  "int32_t",  "int64_t", "uint8_t", "uint16_t",
      "uint32_t", "uint64_t", "uint16_t", "uint16_t", "float",   "double"};
  return kNames[static_cast<size_t>(type)];
}

std::string escaped(std::string_view text) {
  constexpr size_t kMaxLength = 200;
  std::string result;
  for (const char letter : text.substr(0, kMaxLength)) {
    const bool is_plain = letter >= ' ' && letter <= '~' && !std::strchr("*?\\\"", letter);
    result += is_plain ? std::string(1, letter)
                       : fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
  }
  return text.size() > kMaxLength ? result + "..." : result;
}

std::string in_capitals(std::string_view name) {
  std::string result(name);
  for (char& letter : result) {
    if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
  }
  return result;
}

std::string identifier_part(std::string_view text) {
  constexpr size_t kMaxLength = 32;
  std::string result;
  for (const char letter : text.substr(0, kMaxLength)) {
    if (letter >= 'A' && letter <= 'Z') {
      result += static_cast<char>(letter - 'A' + 'a');
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9')) {
      result += letter;
    } else if (!result.empty() && result.back() != '_') {
      result += '_';
    }
  }
  if (result.ends_with('_')) result.pop_back();
  return result;
}

void Lines::comment(std::string_view text) {
  std::string_view start = "/* ";
  while (text.size() > kLineWidth - 4) {
    size_t end = text.rfind(' ', kLineWidth - 4);
    if (end == std::string_view::npos) end = text.find(' ');
    if (end == std::string_view::npos) break;
    add(fmt::format("{}{}", start, text.substr(0, end)));
    text.remove_prefix(end + 1);
    start = "   ";
  }
  add(fmt::format("{}{} */", start, text));
}

void Lines::list(std::string_view head, const std::vector<std::string>& items,
                 std::string_view tail) {
  std::string line(head);
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0 && line.size() + items[i].size() + 2 > kLineWidth) {
      add(line + ',');
      line = "    ";
    } else if (i > 0) {
      line += ", ";
    }
    line += items[i];
  }
  add(line.append(tail));
}

void Lines::append(const Lines& other) {
  lines_.insert(lines_.end(), other.lines_.begin(), other.lines_.end());
}

void Lines::indent(const Lines& other) {
  for (const std::string& line : other.lines_) add(line.empty() ? line : "  " + line);
}

void Lines::nest(const std::string& head, const Lines& body) {
  if (body.lines_.size() == 1 && head.size() + body.lines_[0].size() < kLineWidth - 16) {
    add(head + ' ' + body.lines_[0]);
    return;
  }
  add(head + " {");
  indent(body);
  add("}");
}

std::string Lines::text() const {
  std::string result;
  for (const std::string& line : lines_) result.append(line).push_back('\n');
  return result;
}

}  // namespace plait::codegen::c
