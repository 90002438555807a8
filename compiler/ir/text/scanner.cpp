#include "scanner.h"

#include <algorithm>
#include <vector>

#include "syntax.h"

namespace plait::text {
namespace {

constexpr auto kPairs = std::to_array<std::string_view>({"..", "->", "==", "<=", ">=", "<<", ">>"});
constexpr std::string_view kSymbols = "()[]{},:=<>+-*/%&|^~@?";

bool is_digit_at(std::string_view text, size_t at) {
  return at < text.size() && text[at] >= '0' && text[at] <= '9';
}

size_t skip_digits(std::string_view text, size_t at) {
  while (is_digit_at(text, at)) ++at;
  return at;
}

size_t number_length(std::string_view text) {
  size_t length = skip_digits(text, 0);
  if (is_digit_at(text, length + 1) && text[length] == '.') length = skip_digits(text, length + 1);
  if (!text.substr(length).starts_with('e')) return length;
  const std::string_view exponent = text.substr(length + 1);
  const size_t digits = length + (exponent.starts_with('-') || exponent.starts_with('+') ? 2 : 1);
  return is_digit_at(text, digits) ? skip_digits(text, digits) : length;
}

// Or 0, if the quotes do not close on their line.
size_t quoted_length(std::string_view text) {
  for (size_t at = 1; at < text.size() && text[at] != '\n'; at += text[at] == '\\' ? 2 : 1) {
    if (text[at] == '"') return at + 1;
  }
  return 0;
}

std::string_view skip_blanks_and_comments(std::string_view text) {
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    if (!text.starts_with('#')) return text;
    text.remove_prefix(std::min(text.find('\n'), text.size()));
  }
}

}  // namespace

bool Token::is_name() const {
  return kind == TokenKind::Quoted || (kind == TokenKind::Word && !is_reserved(text));
}

bool Token::is_literal() const {
  return kind == TokenKind::Number || text == "true" || text == "false" || text == "inf" ||
         (text.starts_with("nan") && is_reserved(text));
}

Token Scanner::scan_after(const Token& token) {
  const size_t start = token.text.data() - text_.data() + token.text.size();
  const std::string_view rest = skip_blanks_and_comments(text_.substr(start));
  const auto token_of = [&](TokenKind kind, size_t length) {
    return Token{kind, rest.substr(0, length)};
  };
  if (rest.empty()) return token_of(TokenKind::End, 0);
  if (const size_t length = word_length(rest)) return token_of(TokenKind::Word, length);
  if (is_digit_at(rest, 0)) return token_of(TokenKind::Number, number_length(rest));
  if (rest[0] == '$' && is_digit_at(rest, 1))
    return token_of(TokenKind::Label, skip_digits(rest, 1));
  if (std::ranges::find(kPairs, rest.substr(0, 2)) != kPairs.end())
    return token_of(TokenKind::Symbol, 2);
  if (kSymbols.find(rest[0]) != std::string_view::npos) return token_of(TokenKind::Symbol, 1);
  if (rest[0] == '"') {
    if (const size_t length = quoted_length(rest)) return token_of(TokenKind::Quoted, length);
  }

  blame(token_of(TokenKind::Symbol, 1));
  const auto byte = static_cast<unsigned char>(rest[0]);
  if (byte == '"') fail(ErrorKind::Value, "the quotes do not close on this line");
  if (byte > ' ' && byte < 0x7f) fail(ErrorKind::Value, "unexpected character '{}'", rest[0]);
  fail(ErrorKind::Value, "unexpected byte 0x{:02x}", byte);
}

std::string Scanner::position() const {
  const std::string_view before = text_.substr(0, blamed_.text.data() - text_.data());
  const size_t line_start = before.rfind('\n') + 1;
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1,
                     before.size() - line_start + 1);
}

void Scanner::unexpected(std::string_view expected) {
  blame(next_);
  if (at_end()) fail(ErrorKind::Value, "expected {}, got the end of the text", expected);
  fail(ErrorKind::Value, "expected {}, got '{}'", expected, next_.text);
}

Token Scanner::take() {
  const Token token = std::exchange(next_, scan_after(next_));
  blame(token);
  return token;
}

bool Scanner::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

void Scanner::expect(std::string_view text) {
  if (!accept(text)) unexpected(fmt::format("'{}'", text));
}

std::string Scanner::name() {
  if (!next_.is_name()) unexpected("a name");
  return read_name(take().text);
}

Scalar Scanner::number(DType type) {
  const std::string sign = accept("-") ? "-" : "";
  if (!next_.is_literal()) unexpected("a number");
  return read_number(type, sign + std::string(take().text));
}

DType Scanner::dtype() {
  if (next_.kind != TokenKind::Word) unexpected("a type");
  return parse_dtype(take().text);
}

std::pair<DType, Shape> Scanner::type() {
  const DType element = dtype();
  Shape shape;
  list("[", "]", [&] { shape.push_back(integer()); });
  element_count(shape);
  return {element, shape};
}

std::optional<Quantization> Scanner::accept_quantization() {
  if (!accept("~")) return std::nullopt;
  expect("(");
  const double scale = number(DType::Float64).as_float();
  expect(",");
  const int64_t zero_point = integer();
  expect(")");
  return Quantization{scale, zero_point};
}

Array Scanner::stored_values(DType dtype, const Shape& shape) {
  const int64_t position = integer();
  if (position < 0 || position >= std::ssize(stored_)) {
    fail(ErrorKind::Value, "expected one of the {} stored arrays, got {}", stored_.size(),
         position);
  }
  const Array array{dtype, shape, stored_[position].data};
  if (array.bytes() != stored_[position].bytes()) {
    fail(ErrorKind::Value, "expected {} stored bytes, got {}", array.bytes(),
         stored_[position].bytes());
  }
  return array;
}

Array Scanner::values(DType dtype, const Shape& shape) {
  if (accept("stored")) return stored_values(dtype, shape);
  // Gathered first, so that a wrong shape allocates nothing.
  std::vector<Scalar> numbers;
  list("{", "}", [&] { numbers.push_back(number(dtype)); });
  if (std::ssize(numbers) != element_count(shape)) {
    fail(ErrorKind::Value, "expected {} values for the shape {}, got {}", element_count(shape),
         to_string(shape), numbers.size());
  }
  Array array = Array::allocate(dtype, shape);
  for (size_t i = 0; i < numbers.size(); ++i) array.set(static_cast<int64_t>(i), numbers[i]);
  return array;
}

Array Scanner::typed_values() {
  const auto [dtype, shape] = type();
  expect("=");
  return values(dtype, shape);
}

}  // namespace plait::text
