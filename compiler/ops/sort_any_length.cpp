// A bitonic network whose comparisons all point one way. The keys past a row's end would be the
// least, and would never move, so leaving their comparisons out sorts a row of any length.
#include "plait/ops/scan.h"
#include "plait/ops/view.h"
#include "sort_keys.h"

namespace plait::ops {
namespace {

constexpr int kMaxRounds = 31;

/// For each step, what a position is XORed with to give the one that it is compared with.
Tensor partner_masks() {
  const Array masks = Array::allocate(DType::Int64, {kMaxRounds * (kMaxRounds + 1) / 2});
  int64_t step = 0;
  for (int round = 0; round < kMaxRounds; ++round) {
    for (int bit = round; bit >= 0; --bit) {
      const int64_t mask = bit == round ? (int64_t{2} << bit) - 1 : int64_t{1} << bit;
      masks.set(step++, Scalar::from_int(DType::Int64, mask));
    }
  }
  return constant("sort.partners", masks);
}

Index steps_for(const Tag& tag, const Index& length, const Index& most) {
  const Var round("round", kMaxRounds);
  const Tensor steps = define(tag, {}, [&](const Indices&) {
    const Expr is_needed =
        less(left_shift(index_value(1), index_value(round)), index_value(length));
    return reduce(Op::Add, {round},
                  select(is_needed, index_value(Index(round) + 1), index_value(0)));
  });
  return computed_size(tag.op + ".steps", steps, most);
}

}  // namespace

std::vector<Tensor> sort_any_length(const Tag& tag, const std::vector<Tensor>& words) {
  const Dims& shape = words[0]->dims;
  const auto step = [&](const std::vector<Tensor>& keys, const std::vector<Tensor>& rows) {
    const auto kept = [&](const Indices& at) {
      const Expr own = index_value(at[1]), other = bitwise_xor(own, read(rows[0], {}));
      const Expr partner = select(less(other, index_value(shape[1])), other, own);
      const Key mine = read_key(keys, at);
      const Key theirs = read_key(keys, {at[0], to_index(partner, shape[1])});
      return either(equal(less(own, partner), is_below(mine, theirs)), theirs, mine);
    };
    return Step{define_keys(tag, shape, words.size(), kept)};
  };
  const Tensor masks = partner_masks();
  const Index steps = steps_for(tag, shape[1], masks->dims[0]);
  const Tensor used = define(tag, {steps}, [&](const Indices& at) { return read(masks, at); });
  return scan(steps, step, words, {used}).states;
}

}  // namespace plait::ops
