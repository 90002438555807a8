// Each operator here first counts what it keeps. That count is a size, and so its result's length.
#include "plait/ops/sized.h"

#include <cmath>

#include "plait/ops/indexing.h"
#include "plait/ops/patterns.h"
#include "plait/ops/reduction.h"
#include "plait/ops/scan.h"
#include "plait/ops/sorting.h"
#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

using Tensors = std::vector<Tensor>;
const std::vector<int64_t> kLast{-1};

Tensor positions(const Index& count) { return arange(Index(0), count, 1, DType::Int64); }

Tensor flat(const Tensor& x) { return reshape(x, {x->dims.count()}); }

/// For each row, how many come before it when they are compared element by element.
Tensor ranks_of(const Tensor& rows) {
  const Index &count = rows->dims[0], &width = rows->dims[1];
  const Var k("k", width);
  const auto first_where = [&](const Elementwise& compare) {
    return define({"unique"}, {count, count}, [&](const Indices& at) {
      const Expr is_so = compare(read(rows, {at[1], k}), read(rows, {at[0], k}));
      return reduce(Op::Min, {k}, select(is_so, index_value(k), index_value(width)));
    });
  };
  return sum(cast(less(first_where(less), first_where(greater)), DType::Int64), kLast);
}

/// The sides of each box: left, top, right and bottom, in the shape (images, 1, boxes).
Tensors sides_of(const Tensor& boxes, bool is_centred) {
  Tensors parts;
  for (int64_t i = 0; i < 4; ++i) parts.push_back(expand_dims(slice_along(boxes, -1, i), {1}));
  if (!is_centred) {
    return {minimum(parts[0], parts[2]), minimum(parts[1], parts[3]), maximum(parts[0], parts[2]),
            maximum(parts[1], parts[3])};
  }
  const Tensor across = divide(parts[2], 2), down = divide(parts[3], 2);
  return {parts[0] - across, parts[1] - down, parts[0] + across, parts[1] + down};
}

Tensor overlaps(const Tensors& a, const Tensors& b, const Tensor& most) {
  const auto area_of = [](const Tensors& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const auto common = [&](size_t low) {
    return maximum(minimum(a[low + 2], b[low + 2]) - maximum(a[low], b[low]), 0);
  };
  const Tensor both = common(0) * common(1);
  return logical_and(greater(both, 0), greater(both / (area_of(a) + area_of(b) - both), most));
}

}  // namespace

Tensor nonzero(const Tensor& x, const std::string& name) {
  const Index total = x->dims.count();
  const Tensor flags = cast(flat(cast(x, DType::Bool)), DType::Int64);
  const Index count = computed_size(name, sum(flags), total);
  return define({"nonzero"}, {std::ssize(x->dims), count}, DType::Int64, [&](const Indices& at) {
    // Whatever is zero goes to one more place at the end.
    const Tensor spare = scalar(total, DType::Int64);
    const Tensor places = where(equal(flags, 0), spare, subtract(cumsum(flags, 0), 1));
    const Tensor found =
        scatter(broadcast_to(like(flags, 0), {total + 1}), places, positions(total), 0);
    const Indices element = unflatten(to_index(read(found, {at[1]}), total), x->dims);
    Expr value = index_value(element[0]);
    for (int64_t axis = 1; axis < std::ssize(element); ++axis)
      value = if_then_else({at[0] - axis}, index_value(element[axis]), value);
    return value;
  });
}

Unique unique(const Tensor& x, std::optional<int64_t> axis, bool is_sorted,
              const std::string& name) {
  const Tensor items = axis ? move_axis(x, *axis, 0) : flat(x);
  const Index total = items->dims[0];
  const Dims each = entries(items->dims, 1);
  const Selected sorted =
      sort(each.empty() ? items : ranks_of(reshape(items, {total, each.count()})));
  const Tensor is_first = define({"unique"}, {total}, DType::Bool, [&](const Indices& at) {
    const Expr differs = not_equal(read(sorted.values, at), read(sorted.values, {at[0] - 1}));
    return if_then_else({at[0] - 1}, differs, literal(DType::Bool, 1));
  });
  const Tensor starts = slice_along(nonzero(is_first, name), 0, 0);
  const Tensor ends = concatenate({starts, reshape(scalar(total, DType::Int64), {1})}, 0);
  const auto placed = [](const Tensor& values, const Tensor& places) {
    return scatter(broadcast_to(like(values, 0), values->dims), places, values, 0);
  };

  Unique result{
      .first = take(sorted.indices, starts, 0),
      .inverse = placed(subtract(cumsum(cast(is_first, DType::Int64), 0), 1), sorted.indices),
      .counts = slice_along(ends, 0, Slice{.start = 1}) - starts};
  if (!is_sorted) {
    const Selected earliest = sort(result.first);
    result = {
        .first = earliest.values,
        .inverse = take(placed(positions(starts->dims[0]), earliest.indices), result.inverse, 0),
        .counts = take(result.counts, earliest.indices, 0)};
  }
  result.values = take(axis ? x : items, result.first, axis.value_or(0));
  return result;
}

Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const Suppression& options,
                           const std::string& name) {
  const char* op = "non_max_suppression";
  check_rank(op, "scores", scores, 3);
  check_domain(op, scores->dtype, Domain::Floats);
  const Index count = scores->dims[2];
  const Tensors sides =
      sides_of(with_dims(op, "boxes", boxes, {scores->dims[0], count, 4}), options.is_centred);
  const Index steps = plait::min(count, std::clamp<int64_t>(options.most, 0, kMaxFreeElements));
  if (steps == 0 || is_empty(scores)) return broadcast_to(scalar(0, DType::Int64), {0, 3});

  const Tensor numbers = positions(count), none = scalar(count, DType::Int64);
  const auto step = [&](const Tensors& states, const Tensors& rows) {
    const Tensor& is_left = states[0];
    const Tensor best = greatest(where(is_left, scores, like(scores, -HUGE_VAL)), kLast, true);
    const Tensor pick =
        least(where(logical_and(is_left, equal(scores, best)), numbers, none), kLast, true);
    const Tensor is_found = less(pick, none);
    Tensors picked;
    for (const Tensor& side : sides)
      picked.push_back(take_along_axis(side, where(is_found, pick, like(pick, 0)), -1));
    const Tensor is_dropped =
        logical_or(equal(numbers, pick), overlaps(picked, sides, options.overlap));
    const Tensor next = logical_and(is_left, logical_not(is_dropped));
    // One more than the box, so that a step that does not run picks none.
    return Step{{next},
                {squeeze(where(is_found, add(pick, 1), like(pick, 0)), kLast)},
                logical_and(any(next), less(add(rows[0], 1), options.limit))};
  };
  const Tensor candidates =
      options.least_score ? greater(scores, options.least_score) : equal(scores, scores);
  const Tensor picks = move_axis(
      scan(steps, step, {candidates}, {positions(steps)}, greater(options.limit, 0)).outputs[0], 0,
      -1);
  const Tensors kept = split(nonzero(picks, name), 3, 0);
  return transpose(concatenate({kept[0], kept[1], subtract(gather(picks, kept), 1)}, 0));
}

std::vector<Tensor> choose(const Index& taken, const Tensors& then, const Tensors& otherwise,
                           const std::string& name) {
  const Tag tag{"choose"};
  std::vector<std::pair<Dims, Index>> merged;
  const auto length_of = [&](const Index& a, const Index& b) {
    if (a == b) return a;
    const auto known = std::ranges::find(merged, Dims{a, b}, &std::pair<Dims, Index>::first);
    if (known != merged.end()) return known->second;
    const Tensor value = define(tag, {}, [&](const Indices&) {
      return if_then_else({taken - 1}, index_value(a), index_value(b));
    });
    const std::string own = merged.empty() ? name : name + '.' + std::to_string(merged.size());
    return merged.emplace_back(Dims{a, b}, computed_size(own, value, plait::max(a, b))).second;
  };

  Tensors results;
  for (size_t i = 0; i < then.size(); ++i) {
    const Tensor &a = then[i], &b = otherwise.at(i);
    check_same_dtype(tag.op, a->dtype, b->dtype);
    check_rank(tag.op, "a result", b, rank_of(a));
    Dims dims;
    std::ranges::transform(a->dims, b->dims, std::back_inserter(dims), length_of);
    results.push_back(define(tag, dims, a->dtype, [&](const Indices& at) {
      const auto element = [&](const Tensor& x) {
        return is_empty(x) ? literal(x->dtype, 0) : read(x, at);
      };
      return if_then_else({taken - 1}, element(a), element(b));
    }));
  }
  return results;
}

}  // namespace plait::ops
