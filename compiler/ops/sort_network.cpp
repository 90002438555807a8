// Batcher's merge exchange, as one loop. It takes any number of keys, and all the pairs of a step
// are the same distance apart, so a step has no branch and reads whole vectors:
//
//   next[i] = if (i & bit) == leading then max(keys[i], keys[i + distance])
//                                     else min(keys[i], keys[i - distance])
//
// A margin of the greatest key before a row, and of the least after it, stands in for the partners
// that do not exist.
#include <algorithm>
#include <bit>

#include "plait/ops/scan.h"
#include "plait/ops/view.h"
#include "sort_keys.h"

namespace plait::ops {
namespace {

/// The keys of a block share the work of finding their partners, and a margin is one block.
constexpr uint64_t kLeastBlock = 16, kMostBlock = 128;
/// This many rows fill vectors by themselves, so their blocks can be single keys.
constexpr int64_t kManyRows = 16;

int64_t block_for(int64_t count) {
  const uint64_t small_share = std::bit_floor(static_cast<uint64_t>(count) / 32);
  return static_cast<int64_t>(std::clamp(small_share, kLeastBlock, kMostBlock));
}

struct Exchange {
  int64_t bit, leading, distance;
};

std::vector<Exchange> exchanges(int64_t count) {
  std::vector<Exchange> steps;
  const auto top = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)) / 2);
  for (int64_t bit = top; bit > 0; bit /= 2) {
    steps.push_back({bit, 0, bit});
    for (int64_t span = top; span > bit; span /= 2) steps.push_back({bit, bit, span - bit});
  }
  return steps;
}

}  // namespace

int64_t network_steps(int64_t count) { return std::ssize(exchanges(count)); }

Keys sort_by_network(const Tag& tag, const Keys& keys) {
  const bool has_many_rows = keys.rows.range().min >= kManyRows;
  const int64_t block = has_many_rows ? 1 : block_for(keys.count);
  const int64_t blocks = ceil_div(keys.count, block) + 2;
  const Dims shape{has_many_rows ? 1 : keys.rows, blocks, block, has_many_rows ? keys.rows : 1};
  const auto column_of = [=](const Indices& at) { return ((at[1] - 1) * block) + at[2]; };
  const auto with_margins = [=](std::vector<Tensor> words) {
    for (Tensor& word : words) word = reshape(word, {shape[0], blocks * block, shape[3]});
    return words;
  };

  const std::vector<Tensor> initial = define_keys(tag, shape, keys.words, [&](const Indices& at) {
    const Index column = column_of(at);
    const Key rest =
        either(Conditions{below(column, keys.count)}, keys.at(at[0] + at[3], column), keys.least());
    return either(Conditions{at[1] - 1}, rest, keys.greatest());
  });

  // Loading a key's place in its block is cheaper than counting it in 64-bit lanes.
  const Tensor places = table(tag.op + ".places", DType::Int64, {block},
                              [](int64_t place) { return static_cast<double>(place); });
  const auto step = [&](const std::vector<Tensor>& state, const std::vector<Tensor>& exchange) {
    const Expr bit = read(exchange[0], {}), leading = read(exchange[1], {});
    const Index distance = to_index(read(exchange[2], {}), keys.count);
    const std::vector<Tensor> line = with_margins(state);
    return Step{define_keys(tag, shape, keys.words, [&](const Indices& at) {
      const auto partner = [&](const Index& start) {
        return read_key(line, {at[0], start + at[2], at[3]});
      };
      const Key after = partner(min((at[1] * block) + distance, (blocks - 1) * block));
      const Key before = partner(max((at[1] * block) - distance, 0));
      const Expr wanted = bitwise_xor(bitwise_and(index_value((at[1] - 1) * block), bit), leading);
      const Expr leads = equal(bitwise_and(broadcast_read(places, {&at[2], 1}), bit), wanted);
      const Key own = read_key(state, at);
      const Key other = either(leads, after, before);
      return either(logical_xor(leads, is_below(own, other)), own, other);
    })};
  };

  const std::vector<Exchange> steps = exchanges(keys.count);
  std::vector<Tensor> tables;
  for (const auto field : {&Exchange::bit, &Exchange::leading, &Exchange::distance}) {
    tables.push_back(table(tag.op + ".steps", DType::Int64, {std::ssize(steps)},
                           [&](int64_t i) { return static_cast<double>(steps[i].*field); }));
  }
  const std::vector<Tensor> sorted =
      with_margins(scan(std::ssize(steps), step, initial, tables).states);
  return {keys.rows, keys.count, keys.words, [=](const Index& row, const Index& column) {
            return read_key(sorted,
                            {has_many_rows ? 0 : row, column + block, has_many_rows ? row : 0});
          }};
}

}  // namespace plait::ops
