#include "plait/ops/random.h"

#include <numbers>

#include "plait/ops/reduction.h"
#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

constexpr int kBits = 24;

Expr word(uint64_t value) {
  return literal(Scalar::from_int(DType::UInt64, static_cast<int64_t>(value)));
}

Expr word_of(const Index& index) { return cast(DType::UInt64, index_value(index)); }

// SplitMix64, by Steele, Lea and Flood: the value at `position` of the sequence from `state`.
Expr mixed(const Expr& state, const Expr& position) {
  const auto folded = [](const Expr& x, int shift) {
    return bitwise_xor(x, right_shift(x, word(shift)));
  };
  const Expr x = state + ((position + word(1)) * word(0x9e3779b97f4a7c15));
  return folded(folded(folded(x, 30) * word(0xbf58476d1ce4e5b9), 27) * word(0x94d049bb133111eb),
                31);
}

/// `function` of two independent values in [0, 1) for each element.
Tensor drawn(const char* op, const Dims& dims, DType dtype, RandomStream stream,
             const std::function<Expr(const Expr&, const Expr&)>& function) {
  check_domain(op, dtype, Domain::Floats);
  const Tensor key = define({op}, {}, [&](const Indices&) {
    const Expr start =
        mixed(word(stream.number), word_of(stream.follows_seed ? Index(seed_number()) : 0));
    return mixed(start, word_of(draw_number()));
  });
  return define({op}, dims, dtype, [&](const Indices& at) {
    const Expr bits = mixed(read(key, {}), word_of(flatten(at, dims)));
    const auto fraction = [&](int shift) {
      const Expr steps = bitwise_and(right_shift(bits, word(shift)), word((1 << kBits) - 1));
      return divide(cast(arithmetic_type(dtype), cast(DType::Int32, steps)), 1 << kBits);
    };
    return cast(dtype, function(fraction(64 - kBits), fraction(8)));
  });
}

}  // namespace

Tensor random_uniform(const Dims& dims, DType dtype, double low, double high, RandomStream stream) {
  return drawn("random_uniform", dims, dtype, stream, [&](const Expr& fraction, const Expr&) {
    // Rounding may reach the end, which is left out.
    const Expr value = cast(dtype, add(multiply(fraction, high - low), low));
    return select(equal(value, high), like(value, low), value);
  });
}

// By Box and Muller's transform.
Tensor random_normal(const Dims& dims, DType dtype, double mean, double deviation,
                     RandomStream stream) {
  return drawn("random_normal", dims, dtype, stream, [&](const Expr& first, const Expr& second) {
    const Expr radius = sqrt(multiply(log(like(first, 1) - first), -2));
    return add(multiply(radius * cos(multiply(second, 2 * std::numbers::pi)), deviation), mean);
  });
}

// The greatest of the logits, each plus a value from Gumbel's distribution.
Tensor random_choices(const Tensor& logits, const Index& count, RandomStream stream) {
  const char* op = "random_choices";
  check_rank(op, "logits", logits, 2);
  const Tensor wide = widen(logits);
  const Tensor noise = drawn(
      op, {logits->dims[0], count, logits->dims[1]}, wide->dtype, stream,
      [](const Expr& fraction, const Expr&) { return -log(-log(maximum(fraction, 0x1p-25))); });
  return argmax(expand_dims(wide, {1}) + noise, -1);
}

}  // namespace plait::ops
