// Text in the shape of the DAG that it describes. Rendering labels the long shared pieces,
//
//   ($1 = a[i] + ... + z[i]) * $1
//
// so the result is linear in the size of the DAG.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plait/ir/expr.h"
#include "syntax.h"

namespace plait::text {

struct PhraseNode;
using Phrase = std::shared_ptr<const PhraseNode>;

/// Fixed text, or a phrase that is put in parentheses if it binds more loosely than `needs`.
struct Piece {
  Piece(std::string fixed) : text(std::move(fixed)) {}
  Piece(const char* fixed) : text(fixed) {}
  Piece(Phrase inner, Precedence least = Precedence::Any)
      : phrase(std::move(inner)), needs(least) {}

  std::string text;
  Phrase phrase;
  Precedence needs = Precedence::Any;
  Tensor tensor;  // If `text` is its name.
};
using Pieces = std::vector<Piece>;

struct PhraseNode {
  Pieces pieces;
  Precedence precedence = Precedence::Primary;
  // The whole text may be exponentially long, so these stand for it.
  std::string opening;
  Digest hash;
};

Phrase make_phrase(Precedence precedence, Pieces pieces);
/// An order that depends on the text alone: alphabetical, but for texts that open alike.
bool comes_before(const Phrase& left, const Phrase& right);
void append_joined(Pieces& pieces, const std::vector<Phrase>& items, const char* separator);

struct Rendered {
  std::string text;
  std::vector<Tensor> tensors;  // In order of mention.
};
Rendered render(const Pieces& pieces);

}  // namespace plait::text
