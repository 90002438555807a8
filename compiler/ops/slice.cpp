// The views that select part of a tensor.
#include <algorithm>

#include "plait/ops/view.h"
#include "support.h"

namespace plait::ops {
namespace {

/// The positions start + step * i, for i below `count`.
struct Progression {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

Progression resolve(const Slice& slice, int64_t extent) {
  if (slice.step == 0) fail(ErrorKind::Value, "slice: received a step of 0, expected another");
  const bool forward = slice.step > 0;
  const int64_t low = forward ? 0 : -1;
  const int64_t high = extent + low;
  const auto bound = [&](std::optional<int64_t> given, int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + extent : *given, low, high) : otherwise;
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
         rank_of(x), to_string(x->shape));
  }
  auto rest = std::ranges::find_if(subscripts, is_ellipsis);
  if (rest != subscripts.end()) rest = subscripts.erase(rest);
  subscripts.insert(rest, rank_of(x) - used, Slice{});
  return subscripts;
}

Tensor slice_as(const char* op, const Tensor& x, const std::vector<Subscript>& subscripts) {
  Shape shape;
  std::vector<int64_t> begin;
  std::vector<int64_t> strides;
  std::vector<std::optional<size_t>> follows;  // For each axis of x, an axis of the result.
  for (const Subscript& subscript : spell_out(x, subscripts)) {
    const size_t axis = begin.size();
    if (const auto* position = std::get_if<int64_t>(&subscript)) {
      begin.push_back(normalize_position(op, *position, x, axis));
      strides.push_back(1);
      follows.emplace_back();
    } else if (const auto* range = std::get_if<Slice>(&subscript)) {
      const Progression positions = resolve(*range, x->shape[axis]);
      begin.push_back(positions.start);
      strides.push_back(positions.step);
      follows.emplace_back(shape.size());
      shape.push_back(positions.count);
    } else {
      shape.push_back(1);
    }
  }
  return view({op, {{"begin", begin}, {"strides", strides}}}, x, shape, [&](const Indices& at) {
    Indices source;
    for (size_t axis = 0; axis < begin.size(); ++axis) {
      const std::optional<size_t> moving = follows[axis];
      source.push_back((moving ? at[*moving] * strides[axis] : 0) + begin[axis]);
    }
    return source;
  });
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
  const int64_t extent = x->shape[normalize_axis("split", axis, rank_of(x))];
  check_at_least("split", "a section count of", sections, 1);
  if (extent % sections != 0) {
    fail(ErrorKind::Value, "split: received {} sections, expected a divisor of the extent {}",
         sections, extent);
  }
  std::vector<int64_t> cuts;
  cuts.reserve(sections - 1);
  for (int64_t cut = 1; cut < sections; ++cut) cuts.push_back(cut * (extent / sections));
  return split_at(x, cuts, axis);
}

std::vector<Tensor> split_at(const Tensor& x, const std::vector<int64_t>& cuts, int64_t axis) {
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
