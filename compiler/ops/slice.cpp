// The views that select part of a tensor.
#include <algorithm>

#include "plait/ir/text.h"
#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

/// The positions start + step * i, for i below `count`.
struct Progression {
  Index start;
  int64_t step = 1;
  Index count;
};

/// Whether `given` counts from the end. If the sizes decide that, `needed` gets the likelier
/// answer.
bool is_from_end(const Index& given, Conditions& needed) {
  if (given.is_constant()) return given.constant() < 0;
  constexpr int64_t kLargeSize = 1 << 10;
  const bool is_so =
      evaluate(given, [=](const Var& size) { return std::min(kLargeSize, size.extent() - 1); }) < 0;
  needed.push_back(is_so ? below(given, 0) : given);
  return is_so;
}

/// An end is clamped only where an element could lie beyond it.
Progression resolve_free(const Slice& slice, const Index& length, Conditions& needed) {
  const auto within_reach = [](const Index& given) {
    return given.is_constant() ? std::clamp(given.constant(), -kMaxFreeElements, kMaxFreeElements)
                               : given;
  };
  const int64_t step = within_reach(slice.step).constant();
  const Index first = step > 0 ? 0 : length - 1, end = step > 0 ? length : -1;
  const auto position = [&](const std::optional<Index>& given, const Index& otherwise,
                            bool is_low) {
    if (!given) return otherwise;
    const Index near = within_reach(*given);
    if (is_from_end(near, needed)) return is_low ? max(near + length, otherwise) : near + length;
    // Any end gives nothing of an empty axis, as in x[:n - 1].
    if (!is_low && step > 0 && !near.is_constant()) needed.back() = max(near, -length);
    return is_low ? near : min(near, otherwise);
  };
  const Index start = position(slice.start, first, step > 0);
  const Index stop = position(slice.stop, end, step < 0);
  Index distance = step > 0 ? stop - start : start - stop;
  // The same for x[-k:], in a form whose range is tight.
  if (step > 0 && stop == length && slice.start && is_from_end(*slice.start, needed))
    distance = min(-within_reach(*slice.start), length);
  return {start, step, ceil_div(max(distance, 0), std::abs(step))};
}

Progression resolve(const Slice& slice, const Index& length, Conditions& needed) {
  if (slice.step == 0) fail(ErrorKind::Value, "slice: received a step of 0, expected another");
  if (!Dims{length, slice.start.value_or(0), slice.stop.value_or(0)}.is_fixed())
    return resolve_free(slice, length, needed);
  const int64_t extent = length.constant();
  const bool forward = slice.step > 0;
  const int64_t low = forward ? 0 : -1;
  const int64_t high = extent + low;
  const auto bound = [&](const std::optional<Index>& end, int64_t otherwise) {
    if (!end) return otherwise;
    const int64_t given = end->constant();
    return std::clamp(given < 0 ? given + extent : given, low, high);
  };
  const int64_t start = bound(slice.start, forward ? low : high);
  const int64_t distance = bound(slice.stop, forward ? high : low) - start;
  if (forward ? distance <= 0 : distance >= 0) return {};
  return {start, slice.step, ((distance + (forward ? -1 : 1)) / slice.step) + 1};
}

/// The subscripts with a whole slice for each axis that they leave out, and no ellipsis.
std::vector<Subscript> spell_out(const Tensor& x, std::vector<Subscript> subscripts) {
  const auto is_ellipsis = [](const Subscript& s) { return std::holds_alternative<Ellipsis>(s); };
  if (const auto count = std::ranges::count_if(subscripts, is_ellipsis); count > 1) {
    fail(ErrorKind::Index, "slice: received {} ellipses, expected at most one", count);
  }
  const size_t used = std::ranges::count_if(subscripts, [&](const Subscript& subscript) {
    return !is_ellipsis(subscript) && !std::holds_alternative<NewAxis>(subscript);
  });
  if (used > rank_of(x)) {
    fail(ErrorKind::Index, "slice: received {} subscripts, expected at most {} for shape {}", used,
         rank_of(x), to_string(x->dims));
  }
  auto rest = std::ranges::find_if(subscripts, is_ellipsis);
  if (rest != subscripts.end()) rest = subscripts.erase(rest);
  subscripts.insert(rest, rank_of(x) - used, Slice{});
  return subscripts;
}

Tensor slice_as(const char* op, const Tensor& x, const std::vector<Subscript>& subscripts) {
  Dims shape;
  Dims begin;
  Conditions needed;
  std::vector<int64_t> strides;
  std::vector<std::optional<size_t>> follows;  // For each axis of x, an axis of the result.
  for (const Subscript& subscript : spell_out(x, subscripts)) {
    const size_t axis = begin.size();
    if (const auto* position = std::get_if<Index>(&subscript)) {
      const Index& length = x->dims[axis];
      if (position->is_constant() && length.is_constant()) {
        begin.emplace_back(normalize_position(op, position->constant(), x, axis));
      } else {
        begin.push_back(is_from_end(*position, needed) ? *position + length : *position);
        needed.insert(needed.end(), {begin.back(), below(begin.back(), length)});
      }
      strides.push_back(1);
      follows.emplace_back();
    } else if (const auto* range = std::get_if<Slice>(&subscript)) {
      const Progression positions = resolve(*range, x->dims[axis], needed);
      begin.push_back(positions.start);
      strides.push_back(positions.step);
      follows.emplace_back(shape.size());
      shape.push_back(positions.count);
    } else {
      shape.push_back(1);
    }
  }
  Tag tag{op, {{"strides", strides}}};
  if (begin.is_fixed()) tag.attributes["begin"] = begin.room();
  const Tensor result = view(tag, x, shape, [&](const Indices& at) {
    Indices source;
    for (size_t axis = 0; axis < begin.size(); ++axis) {
      const std::optional<size_t> moving = follows[axis];
      source.push_back((moving ? at[*moving] * strides[axis] : 0) + begin[axis]);
    }
    return source;
  });
  return requiring(op, result, needed);
}

}  // namespace

Tensor slice(const Tensor& x, const std::vector<Subscript>& subscripts) {
  return slice_as("slice", x, subscripts);
}

Tensor slice_along(const Tensor& x, int64_t axis, const Subscript& subscript) {
  std::vector<Subscript> subscripts(normalize_axis("slice", axis, rank_of(x)), Slice{});
  subscripts.push_back(subscript);
  return slice(x, subscripts);
}

std::vector<Tensor> split(const Tensor& x, int64_t sections, int64_t axis) {
  const Index extent = x->dims[normalize_axis("split", axis, rank_of(x))];
  check_at_least("split", "a section count of", sections, 1);
  const Index each = floor_div(extent, sections);
  if (!may_equal(each * sections, extent)) {
    fail(ErrorKind::Value, "split: received {} sections, expected a divisor of the extent {}",
         sections, to_string(extent));
  }
  Dims cuts;
  cuts.reserve(sections - 1);
  for (int64_t cut = 1; cut < sections; ++cut) cuts.push_back(each * cut);
  Dims whole = x->dims;
  whole[normalize_axis("split", axis, rank_of(x))] = each * sections;
  return split_at(conformed("split", x, whole), cuts, axis);
}

std::vector<Tensor> split_at(const Tensor& x, const Dims& cuts, int64_t axis) {
  std::vector<Subscript> subscripts(normalize_axis("split", axis, rank_of(x)) + 1, Slice{});
  std::vector<Tensor> parts;
  for (size_t part = 0; part <= cuts.size(); ++part) {
    Slice range;
    if (part > 0) range.start = cuts[part - 1];
    if (part < cuts.size()) range.stop = cuts[part];
    subscripts.back() = range;
    parts.push_back(slice_as("split", x, subscripts));
  }
  return parts;
}

}  // namespace plait::ops
