// What sorting and selection work on: integers that hold an element's rank and its position.
#pragma once

#include "support.h"

namespace plait::ops {

/// One or two int64 words, which compare in order. No two keys of a row are equal.
using Key = std::vector<Expr>;

/// Rows of keys, which are computed where they are read.
struct Keys {
  Index rows;
  int64_t count = 0;
  size_t words = 1;
  std::function<Key(const Index& row, const Index& column)> at;

  /// These are below and above every element's key.
  Key least() const { return Key(words, literal(Scalar::from_int(DType::Int64, INT64_MIN))); }
  Key greatest() const { return Key(words, literal(Scalar::from_int(DType::Int64, INT64_MAX))); }
};

inline Expr is_below(const Key& a, const Key& b) {
  Expr result = less(a.back(), b.back());
  if (a.size() == 1) return result;
  return select(equal(a[0], b[0]), result, less(a[0], b[0]));
}

/// `condition` is a bool, or Conditions that guard the reads in `then`.
template <class Condition>
Key either(const Condition& condition, Key then, const Key& otherwise) {
  for (size_t word = 0; word < then.size(); ++word) {
    if constexpr (std::is_same_v<Condition, Expr>) {
      then[word] = select(condition, then[word], otherwise[word]);
    } else {
      then[word] = if_then_else(condition, then[word], otherwise[word]);
    }
  }
  return then;
}

/// A tensor for each word, and an element of them.
inline std::vector<Tensor> define_keys(const Tag& tag, const Dims& shape, size_t words,
                                       const std::function<Key(const Indices&)>& key) {
  std::vector<Tensor> tensors;
  tensors.reserve(words);
  for (size_t word = 0; word < words; ++word) {
    tensors.push_back(define(tag, shape, [&](const Indices& at) { return key(at)[word]; }));
  }
  return tensors;
}

inline Key read_key(const std::vector<Tensor>& words, const Indices& at) {
  Key key;
  for (const Tensor& word : words) key.push_back(read(word, at));
  return key;
}

/// How many passes over the keys `sort_by_network` makes.
int64_t network_steps(int64_t count);
/// Each row, with the greatest first.
Keys sort_by_network(const Tag& tag, const Keys& keys);
/// The same, more slowly, for the words of rows whose length has no bound.
std::vector<Tensor> sort_any_length(const Tag& tag, const std::vector<Tensor>& words);

}  // namespace plait::ops
