#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "names.h"
#include "phrase.h"

namespace plait::text {

/// Turns the expressions of one statement or definition into phrases, one for each distinct node.
class ExprPrinter {
 public:
  /// `storage` names tensors and buffers.
  ExprPrinter(Names& variables, Names& storage) : variables_(variables), storage_(storage) {}

  Phrase operator()(const Expr& expr);
  Phrase operator()(const Index& index);
  Phrase operator()(const Conditions& conditions);
  /// "[i, j + 1]".
  Phrase subscripts(std::span<const Index> indices);
  /// "i: 4, j: 8".
  std::string declare(std::span<const Var> vars);
  /// "n + 1", with labels of its own.
  std::string length(const Index& index);

 private:
  using Memo = std::unordered_map<Digest, Phrase, Digest::Hash>;

  Phrase describe(const Expr& expr);
  Phrase describe(const AtomNode& atom);
  Phrase application(const Expr& expr);
  Phrase sum(std::span<const Term> terms, int64_t constant);
  Phrase condition(const Index& index);

  Names& variables_;
  Names& storage_;
  Memo exprs_, indices_, atoms_;
};

}  // namespace plait::text
