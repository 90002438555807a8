#include "phrase.h"

#include <tuple>
#include <unordered_map>

namespace plait::text {
namespace {

// Shorter phrases read better repeated than labelled.
constexpr size_t kLongPhrase = 80;

bool needs_parentheses(const Piece& piece) { return piece.phrase->precedence < piece.needs; }

class Renderer {
 public:
  void count_uses(const Pieces& pieces) {
    for (const Piece& piece : pieces) {
      if (!piece.phrase || piece.phrase->opening.size() < kLongPhrase) continue;
      if (++uses_[piece.phrase.get()].count == 1) count_uses(piece.phrase->pieces);
    }
  }

  void write(const Pieces& pieces, Rendered& out) {
    for (const Piece& piece : pieces) {
      out.text += piece.text;
      if (piece.tensor) out.tensors.push_back(piece.tensor);
      if (piece.phrase) write_phrase(piece, out);
    }
  }

 private:
  struct Uses {
    int count = 0;
    std::string label;
  };

  void write_phrase(const Piece& piece, Rendered& out) {
    Uses& uses = uses_[piece.phrase.get()];
    if (!uses.label.empty()) {
      out.text += uses.label;
      return;
    }
    const bool is_labelled = uses.count > 1;
    const bool is_enclosed = is_labelled ? piece.needs > Precedence::Any : needs_parentheses(piece);
    if (is_enclosed) out.text += '(';
    if (is_labelled) {
      uses.label = '$' + std::to_string(++labels_);
      out.text += uses.label + " = ";
    }
    write(piece.phrase->pieces, out);
    if (is_enclosed) out.text += ')';
  }

  std::unordered_map<const PhraseNode*, Uses> uses_;
  int labels_ = 0;
};

}  // namespace

Phrase make_phrase(Precedence precedence, Pieces pieces) {
  PhraseNode node{.pieces = std::move(pieces), .precedence = precedence};
  for (const Piece& piece : node.pieces) {
    for (const char c : piece.text) node.hash.add(static_cast<unsigned char>(c));
    if (piece.phrase) node.hash.add(piece.phrase->hash);
    if (node.opening.size() >= kLongPhrase) continue;
    if (!piece.phrase) {
      node.opening += piece.text;
    } else if (needs_parentheses(piece)) {
      node.opening += '(' + piece.phrase->opening + ')';
    } else {
      node.opening += piece.phrase->opening;
    }
  }
  if (node.opening.size() > kLongPhrase) node.opening.resize(kLongPhrase);
  return std::make_shared<const PhraseNode>(std::move(node));
}

bool comes_before(const Phrase& left, const Phrase& right) {
  return std::tie(left->opening, left->hash) < std::tie(right->opening, right->hash);
}

void append_joined(Pieces& pieces, const std::vector<Phrase>& items, const char* separator) {
  for (const Phrase& item : items) {
    if (&item != items.data()) pieces.emplace_back(separator);
    pieces.emplace_back(item);
  }
}

Rendered render(const Pieces& pieces) {
  Renderer renderer;
  renderer.count_uses(pieces);
  Rendered out;
  renderer.write(pieces, out);
  return out;
}

}  // namespace plait::text
