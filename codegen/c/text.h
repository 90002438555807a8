// The spelling of C: types, literals, operators, comments and indentation.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plait/ir/scalar.h"

namespace plait::codegen::c {

/// Loosest first.
enum class Precedence : uint8_t { Conditional, Comparison, Sum, Product, Unary, Primary };

/// A C expression, with the precedence of its outermost operator.
struct Code {
  std::string text;
  Precedence precedence = Precedence::Primary;

  /// As an operand that must bind at least as tightly as `needed`.
  std::string at(Precedence needed) const { return precedence < needed ? '(' + text + ')' : text; }
};

/// For an operator that groups from the left.
Code infix(const Code& left, std::string_view symbol, Precedence precedence, const Code& right);
Code converted(std::string_view type, const Code& operand);
Code integer_literal(int64_t value);
Code literal_of(Scalar value);

/// Bool is a byte that holds 0 or 1, and a half is its bits.
std::string_view type_name(DType type);

/// A user's text, as printable ASCII that cannot end a comment or a line, or form a trigraph.
std::string escaped(std::string_view text);
std::string in_capitals(std::string_view name);
/// The lowercase letters and digits of `text`, with one underscore between runs of them.
std::string identifier_part(std::string_view text);

/// Lines of C, each indented relative to the first.
class Lines {
 public:
  void add(std::string line) { lines_.push_back(std::move(line)); }
  /// `text` must already be harmless.
  void comment(std::string_view text);
  /// `head`, then the items with commas between them, then `tail`, on as many lines as they need.
  void list(std::string_view head, const std::vector<std::string>& items, std::string_view tail);
  void append(const Lines& other);
  void indent(const Lines& other);
  /// `head { body }`. The braces are left out where the body is one line and both fit on one.
  void nest(const std::string& head, const Lines& body);

  bool empty() const { return lines_.empty(); }
  std::string text() const;

 private:
  std::vector<std::string> lines_;
};

}  // namespace plait::codegen::c
