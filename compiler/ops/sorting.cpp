// Selection is a tournament. The k greatest keys lie in the k groups that have the greatest maxima:
//
//   maxima[g] = max over j of keys[g + groups * j]      one pass, in whole vectors
//   leaders   = the k greatest of maxima                the same problem, several times smaller
//   result    = the k greatest in the leaders' groups   a sort of a few times k keys
#include "plait/ops/sorting.h"

#include <algorithm>

#include "plait/ir/text.h"
#include "plait/ops/scan.h"
#include "plait/ops/view.h"
#include "sort_keys.h"

namespace plait::ops {
namespace {

/// A sort's cost grows faster than its length, so many small rounds beat a few large ones.
constexpr int64_t kLeastGroup = 4;
/// But a round of fewer keys than this takes no less time.
constexpr int64_t kLeastRound = 256;
constexpr int64_t kLanes = 16;
constexpr int64_t kLowHalf = 0xffffffff;

Expr integer(int64_t value) { return literal(Scalar::from_int(DType::Int64, value)); }

/// A signed integer of 32 or 64 bits that is in the same order.
Expr ordinal(const Expr& value) {
  const DType type = byte_size(value->dtype) == 8 ? DType::Int64 : DType::Int32;
  const Expr sign_bit = literal(identity_of(Op::Max, type));
  if (is_float(value->dtype)) {
    const Expr bits = apply(Op::Bits, value);
    return select(less(bits, 0), sign_bit - bits, bits);
  }
  const bool overflows = is_unsigned(value->dtype) && byte_size(value->dtype) >= 4;
  return overflows ? bitwise_xor(cast(type, value), sign_bit) : cast(type, value);
}

/// The low part of a key counts down to 1, so that the first of equal elements has the greatest.
struct Encoding {
  Key key(const Expr& value, const Index& position) const {
    const Expr rank =
        cast(DType::Int64, order == Order::Descending ? ordinal(value) : invert(ordinal(value)));
    const Expr countdown = index_value(extent - position);
    if (words == 2) return {rank, countdown};
    return {bitwise_or(left_shift(rank, 32), countdown)};
  }

  /// Below the key of every element before `position`.
  Key filler(const Index& position) const {
    const Expr countdown = index_value(extent - position);
    if (words == 2) return {integer(INT64_MIN), countdown};
    return {bitwise_or(integer(INT64_MIN), countdown)};
  }

  Expr position(const Key& key) const {
    return integer(extent) - (words == 2 ? key[1] : bitwise_and(key[0], kLowHalf));
  }

  int64_t extent;
  size_t words;
  Order order;
};

/// For each element of `shape`, the greatest of `count` keys.
std::vector<Tensor> maxima(const Tag& tag, const Dims& shape, const Index& count, const Key& least,
                           const std::function<Key(const Indices&, const Index&)>& member) {
  std::vector<Tensor> words;
  for (size_t word = 0; word < least.size(); ++word) {
    const Var j("j", count);
    words.push_back(define(tag, shape, [&](const Indices& at) {
      const Key key = member(at, j);
      if (word == 0) return reduce(Op::Max, {j}, key[0]);
      return reduce(Op::Max, {j}, select(equal(key[0], read(words[0], at)), key[1], least[1]));
    }));
  }
  return words;
}

Keys keys_in(const std::vector<Tensor>& words) {
  return {words[0]->dims[0], words[0]->dims[1].range().max, words.size(),
          [=](const Index& row, const Index& column) { return read_key(words, {row, column}); }};
}

/// Each of `k` passes finds the greatest key below the last one found.
Keys by_passes(const Tag& tag, Keys keys, const Index& count, int64_t k) {
  const Dims rows{keys.rows};
  if (k > 1) {
    keys = keys_in(define_keys(tag, {keys.rows, count}, keys.words,
                               [&](const Indices& at) { return keys.at(at[0], at[1]); }));
  }
  const auto step = [&](const std::vector<Tensor>& last, const std::vector<Tensor>& /*rows*/) {
    const auto next =
        maxima(tag, rows, count, keys.least(), [&](const Indices& at, const Index& j) {
          const Key key = keys.at(at[0], j);
          return k == 1 ? key : either(is_below(key, read_key(last, at)), key, keys.least());
        });
    return Step{next, next};
  };
  const auto above_all = [&](const Indices& /*at*/) { return keys.greatest(); };
  std::vector<Tensor> found = scan(k, step, define_keys(tag, rows, keys.words, above_all)).outputs;
  for (Tensor& word : found) word = transpose(word);
  return keys_in(found);
}

/// The first `k` columns of the result are the greatest keys. `column_of` finds a key in `keys`.
Keys greatest_keys(const Tag& tag, const Keys& keys, int64_t k,
                   const std::function<Expr(const Key&)>& column_of) {
  const auto directly = [&](const Keys& few) {
    return k <= std::max<int64_t>(network_steps(few.count), 1) ? by_passes(tag, few, few.count, k)
                                                               : sort_by_network(tag, few);
  };
  const int64_t wanted_size = std::max(kLeastGroup, kLeastRound / k);
  if (k == 1 || keys.count / k < 2 * wanted_size) return directly(keys);

  const int64_t groups = round_up(ceil_div(keys.count, wanted_size), kLanes);
  const int64_t size = ceil_div(keys.count, groups);
  const auto group_of = [&](const Key& key) { return remainder(column_of(key), integer(groups)); };
  const auto member = [&](const Indices& at, const Index& j) {
    const Index column = at[1] + (j * groups);
    return either(Conditions{below(column, keys.count)}, keys.at(at[0], column), keys.least());
  };
  const Keys leaders = greatest_keys(
      tag, keys_in(maxima(tag, {keys.rows, groups}, size, keys.least(), member)), k, group_of);

  const Tensor chosen = define(
      tag, {keys.rows, k}, [&](const Indices& at) { return group_of(leaders.at(at[0], at[1])); });
  std::vector<Tensor> members =
      define_keys(tag, {keys.rows, size, k}, keys.words, [&](const Indices& at) {
        const Expr column = read(chosen, {at[0], at[2]}) + index_value(at[1] * groups);
        const Key key =
            keys.at(at[0], to_index(minimum(column, integer(keys.count - 1)), keys.count));
        return either(less(column, integer(keys.count)), key, keys.least());
      });
  for (Tensor& word : members) word = reshape(word, {keys.rows, size * k});
  return directly(keys_in(members));
}

/// A free axis is filled out to its bound with keys that lose, so it needs a bound of its own.
/// The same for rows of a `length` with no bound, which no network or groups can be laid out for.
Keys greatest_of_any_length(const Tag& tag, const Keys& keys, const Index& length, int64_t k) {
  constexpr int64_t kMostPasses = 128;
  if (k <= kMostPasses) return by_passes(tag, keys, length, k);
  const auto key = [&](const Indices& at) { return keys.at(at[0], at[1]); };
  return keys_in(sort_any_length(tag, define_keys(tag, {keys.rows, length}, keys.words, key)));
}

Selected select_first(const char* op, const Tensor& x, const Index& k, int64_t axis, Order order) {
  const Tensor lines = move_axis(x, axis, -1);
  const Index length = lines->dims.back();
  const int64_t extent = is_unbounded(length) ? kUnbounded : length.range().max;
  const Dims others = entries(lines->dims, 0, 1);
  const Tag tag{op, {{"axis", {static_cast<int64_t>(normalize_axis(op, axis, rank_of(x)))}}}};
  const bool fits_a_word = byte_size(x->dtype) < 8 && extent < kLowHalf;
  const Encoding encoding{extent, fits_a_word ? 1U : 2U, order};

  const Tensor positions =
      define(tag, joined(others, Dims{k}), DType::Int64, [&](const Indices& at) {
        const Tensor rows = reshape(lines, {others.count(), length});
        const Keys keys{
            rows->dims[0], extent, encoding.words, [&](const Index& row, const Index& column) {
              Key key = encoding.key(read(rows, {row, column}), column);
              if (length.is_constant() || is_unbounded(length)) return key;
              return either(Conditions{below(column, length)}, key, encoding.filler(column));
            }};
        const auto position_of = [&](const Key& key) { return encoding.position(key); };
        const int64_t most = std::min(k.range().max, extent);
        const Keys first = is_unbounded(length) ? greatest_of_any_length(tag, keys, length, most)
                                                : greatest_keys(tag, keys, most, position_of);
        return position_of(first.at(flatten(entries(at, 0, 1), others), at.back()));
      });
  const Tensor values = view(tag, lines, positions->dims, [&](Indices at) {
    at.back() = to_index(read(positions, at), length);
    return at;
  });
  return {move_axis(values, -1, axis), move_axis(positions, -1, axis)};
}

}  // namespace

Selected top_k(const Tensor& x, const Index& k, int64_t axis, Order order) {
  const Index extent = x->dims[normalize_axis("top_k", axis, rank_of(x))];
  if (k.range().max < 0 || k.range().min > extent.range().max) {
    fail(ErrorKind::Value, "top_k: received k = {}, expected 0 to {} for axis {} of shape {}",
         to_string(k), to_string(extent), axis, to_string(x->dims));
  }
  return select_first("top_k", requiring("top_k", x, {extent - k}), k, axis, order);
}

Selected sort(const Tensor& x, int64_t axis, Order order) {
  return select_first("sort", x, x->dims[normalize_axis("sort", axis, rank_of(x))], axis, order);
}

}  // namespace plait::ops
