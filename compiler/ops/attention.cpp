#include "plait/ops/attention.h"

#include <algorithm>
#include <cmath>

#include <utility>
#include "plait/ops/nn.h"
#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

constexpr const char* kOp = "attention";

Index from_end(const Tensor& x, size_t axes) {
  return axes <= rank_of(x) ? x->dims[rank_of(x) - axes] : 1;
}

void check_operands(const Tensor& queries, const Tensor& keys, const Tensor& values) {
  for (const auto& [what, x] :
       {std::pair{"queries", queries}, {"keys", keys}, {"values", values}}) {
    check_least_rank(kOp, what, x, 2);
    check_domain(kOp, x->dtype, Domain::Floats);
    check_same_dtype(kOp, queries->dtype, x->dtype);
  }
  if (!may_equal(from_end(keys, 1), from_end(queries, 1)) ||
      !may_equal(from_end(keys, 2), from_end(values, 2))) {
    fail(ErrorKind::Value,
         "attention: received queries {}, keys {} and values {}, expected the keys to have the "
         "features of the queries and the positions of the values",
         to_string(queries->dims), to_string(keys->dims), to_string(values->dims));
  }
}

Tensor for_each_query_head(const Tensor& x, const Tensor& queries) {
  const Index heads = from_end(queries, 3), shared = from_end(x, 3);
  if (heads == shared || heads == 1 || shared == 1) return x;
  const int64_t repeats = part_size(kOp, fixed(heads), "heads of the queries", fixed(shared),
                                    "heads of keys or values");
  const Dims batch = entries(x->dims, 0, 3), matrix = entries(x->dims, batch.size() + 1);
  const Tensor copies =
      broadcast_to(expand_dims(x, {-3}), joined(batch, Dims{shared, repeats}, matrix));
  return reshape(copies, joined(batch, Dims{heads}, matrix));
}

Tensor masked(const Tensor& scores, const Tensor& given) {
  if (!given) return scores;
  const Tensor mask = broadcasting_to(kOp, "a mask", given, scores->dims);
  if (mask->dtype == DType::Bool) return where(mask, scores, like(scores, -HUGE_VAL));
  if (!is_float(mask->dtype)) {
    fail(ErrorKind::Type,
         "attention: received a mask of {}, expected bool or floats; cast it first",
         name_of(mask->dtype));
  }
  return scores + as_type(mask, scores->dtype);
}

/// Hides the keys that a query's position does not let it see.
Tensor within_reach(const Tensor& scores, Tensor lengths, const AttentionOptions& options) {
  if (!lengths && !options.behind && !options.ahead) return scores;
  if (lengths) {
    check_least_rank(kOp, "scores", scores, 3);
    lengths = with_dims(kOp, "lengths", lengths, {scores->dims[0]});
    check_domain(kOp, lengths->dtype, Domain::Integers);
  }
  const auto reach = [](int64_t keys) {
    check_at_least(kOp, "a window of", keys, 0);
    return index_value(std::min<int64_t>(keys, INT32_MAX));
  };
  return define({"attention.reach"}, scores->dims, [&](const Indices& at) {
    const Expr key = index_value(at.back());
    Expr position = index_value(at[at.size() - 2] + options.first_position);
    std::vector<Expr> conditions;
    if (lengths) {
      const Expr length = cast(DType::Int64, read(lengths, {at[0]}));
      position = index_value(at[at.size() - 2] - from_end(scores, 2)) + length;
      conditions.push_back(less(key, length));
    }
    if (options.behind) conditions.push_back(less_equal(position - key, reach(*options.behind)));
    if (options.ahead) conditions.push_back(less_equal(key - position, reach(*options.ahead)));
    Expr is_seen = conditions[0];
    for (const Expr& condition : entries(conditions, 1)) is_seen = bitwise_and(is_seen, condition);
    const Expr score = read(scores, at);
    return score + select(is_seen, like(score, 0), like(score, -HUGE_VAL));
  });
}

Attended attend(const Tensor& queries, const Tensor& keys, const Tensor& values, const Tensor& mask,
                const Tensor& lengths, const AttentionOptions& options) {
  const double scale = options.scale
                           ? *options.scale
                           : 1 / std::sqrt(std::max<int64_t>(fixed(from_end(queries, 1)), 1));
  const Tensor columns = swap_axes(for_each_query_head(keys, queries), -1, -2);

  Attended steps;
  steps.scores = multiply(widening_matmul(queries, columns), scale);
  steps.capped = steps.scores;
  if (options.soft_cap > 0) {
    steps.capped = multiply(tanh(divide(steps.scores, options.soft_cap)), options.soft_cap);
  }
  steps.logits = within_reach(masked(steps.capped, mask), lengths, options);
  const DType type = steps.scores->dtype;
  steps.weights = as_type(
      softmax(as_type(steps.logits, options.has_double_softmax ? DType::Float64 : type), -1), type);
  steps.result = widening_matmul(steps.weights, for_each_query_head(values, queries));

  // Causality alone always leaves a query the first key.
  if ((mask || lengths || options.behind) && from_end(keys, 2) != 0) {
    const Tensor is_blind =
        equal(greatest(steps.logits, std::vector<int64_t>{-1}, true), -HUGE_VAL);
    for (Tensor* x : {&steps.result, &steps.weights}) *x = where(is_blind, like(*x, 0), *x);
  }
  steps.result = as_type(steps.result, queries->dtype);
  return steps;
}

/// Where each band of causal queries ends. Each has code of its own, so there are few: n of them
/// leave out (n - 1) / 2n of the work.
Dims ends_of_bands(const Index& queries) {
  constexpr int64_t kLeastBand = 64, kMostBands = 8, kFreeBands = 4, kWholeTiles = 16;
  const int64_t bands = queries.is_constant()
                            ? std::clamp<int64_t>(queries.constant() / kLeastBand, 1, kMostBands)
                            : kFreeBands;
  Dims ends;
  for (int64_t band = 1; band < bands; ++band)
    ends.push_back(floor_div(queries, bands * kWholeTiles) * (band * kWholeTiles));
  ends.push_back(queries);
  return ends;
}

}  // namespace

Attended attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                   const Tensor& mask, const Tensor& lengths, const AttentionOptions& options) {
  check_operands(queries, keys, values);
  Attended steps = attend(queries, keys, values, mask, lengths, options);
  const Dims ends = ends_of_bands(from_end(steps.result, 2));
  if (!options.ahead || lengths || ends.size() == 1) return steps;

  // A band of queries reads only the keys that its last one may see.
  const Tensor whole_mask = mask ? broadcast_to(mask, steps.scores->dims) : mask;
  std::vector<Tensor> results;
  Index start;
  for (const Index& end : ends) {
    const Slice rows{.start = start, .stop = end};
    const Index reach = end + options.first_position + std::min<int64_t>(*options.ahead, INT32_MAX);
    const Slice seen = end == ends.back() ? Slice{} : Slice{.stop = plait::max(reach, 1)};
    AttentionOptions own = options;
    own.first_position = options.first_position + std::exchange(start, end);
    results.push_back(attend(slice_along(queries, -2, rows), slice_along(keys, -2, seen),
                             slice_along(values, -2, seen),
                             mask ? slice(whole_mask, {Ellipsis{}, rows, seen}) : mask, lengths,
                             own)
                          .result);
  }
  steps.result = concatenate(results, -2);
  return steps;
}

Tensor split_heads(const Tensor& x, int64_t heads) {
  check_rank(kOp, "an operand", x, 3);
  const int64_t features = part_size(kOp, fixed(x->dims[2]), "features", heads, "heads");
  return swap_axes(reshape(x, {x->dims[0], x->dims[1], heads, features}), 1, 2);
}

Tensor merge_heads(const Tensor& x) {
  check_rank(kOp, "an operand", x, 4);
  return reshape(swap_axes(x, 1, 2), {x->dims[0], x->dims[2], x->dims[1] * x->dims[3]});
}

Tensor rotary_embedding(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                        bool is_interleaved) {
  const char* op = "rotary_embedding";
  check_domain(op, x->dtype, Domain::Floats);
  check_least_rank(op, "cosines", cosines, 1);
  check_least_rank(op, "an input", x, 1);
  with_dims(op, "sines", sines, cosines->dims);
  const int64_t pairs = fixed(cosines->dims.back());
  check_at_least(op, "features", fixed(x->dims.back()), 2 * pairs);
  const Dims leading = entries(x->dims, 0, 1);
  const auto angles = [&](const char* what, const Tensor& table) {
    return widen(broadcasting_to(op, what, table, joined(leading, Dims{pairs})));
  };
  const Tensor wide = widen(x), c = angles("cosines", cosines), s = angles("sines", sines);
  const Tensor real =
      slice_along(wide, -1, is_interleaved ? Slice{0, 2 * pairs, 2} : Slice{0, pairs});
  const Tensor imaginary =
      slice_along(wide, -1, is_interleaved ? Slice{1, 2 * pairs, 2} : Slice{pairs, 2 * pairs});
  std::vector<Tensor> parts{(real * c) - (imaginary * s), (real * s) + (imaginary * c)};
  if (is_interleaved) parts = {reshape(stack(parts, -1), joined(leading, Dims{2 * pairs}))};
  parts.push_back(slice_along(wide, -1, Slice{.start = 2 * pairs}));
  return as_type(concatenate(parts, -1), x->dtype);
}

}  // namespace plait::ops
