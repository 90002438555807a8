// Gathers of neighbouring elements, such as the channels of two pixels, as one word for each lane.
//
//   x[p(lane)], x[p(lane) + 1], .., x[p(lane) + 5]   =>   w = 8 bytes at p(lane);  w, w >> 8, ..
#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "builder.h"
#include "memory.h"
#include "plait/ir/stmt.h"

namespace plait::codegen {

/// Consecutive elements of a buffer, of 4 or 8 bytes in all.
struct Word {
  Buffer buffer;
  Index first;
  int length = 0;
  /// The same for two vector loops that read the same words.
  Digest key;
};

/// Which loads of a kernel share words.
class Gathers {
 public:
  explicit Gathers(const Stmt& body);

  /// The word that `load` is best taken from, in a Vector loop over `lane`.
  std::optional<Word> word_for(const Expr& load, const Var& lane) const;
  /// Whether any word, or its place, is read from `buffer`.
  bool depend_on(const Buffer& buffer) const { return sources_.contains(buffer); }

 private:
  Digest family_of(const Expr& load, const Var& lane) const;

  std::unordered_set<Buffer> sources_;
  std::map<int64_t, Var> lanes_;  // One name for all the Vector loops of an extent.
  /// A family's offsets differ only in these constants.
  std::unordered_map<Digest, std::set<int64_t>, Digest::Hash> families_;
};

/// Each lane's word, as an integer. `offset` is that of its first element. What lies beyond the
/// buffer's end is not read.
Value* gather(Builder& b, Memory& memory, const Word& word, const Offset& offset,
              const Lanes& lanes);
/// Element `position` of each lane's word, as `type`.
Value* element_of_word(Builder& b, Value* words, int64_t position, DType type);

}  // namespace plait::codegen
