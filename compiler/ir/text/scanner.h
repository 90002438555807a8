#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "plait/ir/array.h"
#include "plait/ir/error.h"

namespace plait::text {

enum class TokenKind : uint8_t { Word, Quoted, Number, Label, Symbol, End };

struct Token {
  TokenKind kind = TokenKind::End;
  std::string_view text;

  bool is_name() const;
  /// Whether it is a number, true, false, inf or a NaN.
  bool is_literal() const;
};

/// Tokens, and the small phrases that every level of the IR shares.
class Scanner {
 public:
  explicit Scanner(std::string_view text, std::span<const Array> stored = {})
      : text_(text), stored_(stored), blamed_{.text = text.substr(0, 0)} {}

  /// Runs `parse` over the whole text, and adds the line and column to any Error.
  template <class Parse>
  auto run(const Parse& parse) {
    try {
      next_ = scan_after(blamed_);
      auto result = parse();
      if (!at_end()) unexpected("the end of the text");
      return result;
    } catch (const Error& error) {
      throw Error(error.kind(), position() + ": " + error.what());
    }
  }

  /// Errors point at the last token taken, or blamed.
  void blame(const Token& token) { blamed_ = token; }
  [[noreturn]] void unexpected(std::string_view expected);

  const Token& peek() const { return next_; }
  Token peek_second() { return scan_after(next_); }
  bool at(std::string_view text) const { return next_.text == text; }
  bool at_end() const { return next_.kind == TokenKind::End; }
  Token take();
  bool accept(std::string_view text);
  void expect(std::string_view text);

  std::string name();
  Scalar number(DType type);
  int64_t integer() { return number(DType::Int64).as_int(); }
  DType dtype();
  /// "float32[2, 3]".
  std::pair<DType, Shape> type();
  /// "{1, 2, 3}", or "stored 5".
  Array values(DType dtype, const Shape& shape);
  /// "float32[2] = {1, 2}".
  Array typed_values();
  /// "~ (0.5, 3)", if that is next.
  std::optional<Quantization> accept_quantization();

  /// Calls `item` for each entry of a list with commas between.
  template <class Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    for (bool is_first = true; !accept(close); is_first = false) {
      if (!is_first && !accept(",")) unexpected(fmt::format("',' or '{}'", close));
      item();
    }
  }

 private:
  Token scan_after(const Token& token);
  std::string position() const;
  Array stored_values(DType dtype, const Shape& shape);

  std::string_view text_;
  std::span<const Array> stored_;
  Token next_, blamed_;
};

/// Counts one level of recursion for as long as it lives, and throws Error beyond `limit`.
class Nesting {
 public:
  Nesting(int& depth, int limit) : depth_(depth) {
    if (++depth_ > limit) fail(ErrorKind::Value, "the text nests more than {} deep", limit);
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace plait::text
