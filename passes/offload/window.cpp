//   2*y + k >= 1 ? x[n, 2*y + k - 1, c] : 0,  with 8 rows   =>   stride 2, dilation 1, padding 1
//
// Conditions are stored in lowest terms, and those that always hold are gone. So the padding is not
// read off their constants: the rows that they let through are worked out, tap by tap.
#include "offload/window.h"

#include <algorithm>
#include <numeric>

#include "offload/miss.h"
#include "plait/ir/graph.h"
#include "plait/ir/stmt.h"

namespace plait::accelerator {
namespace {

int64_t extent_of(const Var& var) { return var ? var.extent() : 1; }

int64_t step_of(const Index& index, const Var& var) {
  const std::optional<int64_t> stride = var ? index.stride(var) : 0;
  if (!stride)
    miss(Progress::Axes,
         "its subscript does not move in even steps along '{}', as with padding by edge, reflect "
         "or wrap",
         var.name());
  return *stride;
}

// The dimension of a Read whose subscript has just these variables.
std::optional<size_t> dimension_of(const Expr& element, const Var& axis, const Var& tap) {
  VarSet own;
  for (const Var& var : {axis, tap}) {
    if (var) insert_all(own, {var});
  }
  for (size_t i = 0; element->tensor && i < element->indices.size(); ++i) {
    if (element->indices[i].vars() == own && element->indices[i].is_affine()) return i;
  }
  return std::nullopt;
}

struct Line {
  int64_t stride, dilation, constant;
};

// The values of the axis at which every line is 0 or more. Every empty answer is the same one.
std::pair<int64_t, int64_t> solutions(const std::vector<Line>& lines, int64_t count, int64_t tap) {
  int64_t first = 0;
  int64_t last = count - 1;
  for (const auto& [stride, dilation, constant] : lines) {
    const int64_t rest = (dilation * tap) + constant;
    if (stride > 0) first = std::max(first, ceil_div(-rest, stride));
    if (stride < 0) last = std::min(last, floor_div(rest, -stride));
    if (stride == 0 && rest < 0) last = -1;
  }
  return first <= last ? std::pair(first, last) : std::pair<int64_t, int64_t>(0, -1);
}

class Rows {
 public:
  Rows(const WindowedAccess& access, Line row)
      : count_(extent_of(access.axis)), taps_(extent_of(access.tap)), row_(row) {
    for (const Index& condition : access.inside) {
      lines_.push_back(
          {step_of(condition, access.axis), step_of(condition, access.tap), condition.constant()});
    }
  }

  Interval read() const {
    Interval rows{INT64_MAX, INT64_MIN};
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const auto [first, last] = solutions(lines_, count_, tap);
      if (first > last) continue;
      const int64_t start = (row_.dilation * tap) + row_.constant;
      rows = {std::min(rows.min, start + (row_.stride * first)),
              std::max(rows.max, start + (row_.stride * last))};
    }
    if (rows.min > rows.max) miss(Progress::Axes, "it reads nothing but padding");
    return rows;
  }

  /// Whether the conditions hold exactly where the row is among `rows`.
  bool are(Interval rows) const {
    const std::vector<Line> bounds{{row_.stride, row_.dilation, row_.constant - rows.min},
                                   {-row_.stride, -row_.dilation, rows.max - row_.constant}};
    for (int64_t tap = 0; tap < taps_; ++tap) {
      if (solutions(lines_, count_, tap) != solutions(bounds, count_, tap)) return false;
    }
    return true;
  }

 private:
  int64_t count_, taps_;
  Line row_;
  std::vector<Line> lines_;
};

// Behind a reshape, the rows run on until the next larger step, or to the end of the source.
int64_t rows_before_next_step(const Index& offset, const WindowedAccess& access, int64_t unit) {
  const Expr& element = access.element;
  int64_t next = element->tensor ? element->tensor->size() : element->buffer->size;
  const int64_t own = std::max(step_of(offset, access.axis), step_of(offset, access.tap));
  for (const auto& [coefficient, atom] : offset.terms()) {
    if (coefficient > own) next = std::min(next, coefficient);
  }
  return next / unit;
}

}  // namespace

bool is_written_as_window(const Expr& element, const Var& axis, const Var& tap) {
  const std::optional<size_t> dimension = axis ? dimension_of(element, axis, tap) : std::nullopt;
  return dimension && (tap || element->indices[*dimension].stride(axis) > 1);
}

Window solve_window(const WindowedAccess& access, bool is_tight, Index& offset, Var& row) {
  const auto& [element, axis, tap, inside] = access;
  const int64_t along_axis = step_of(offset, axis);
  const int64_t along_tap = step_of(offset, tap);
  int64_t unit = std::max<int64_t>(std::gcd(along_axis, along_tap), 1);
  Line line{along_axis / unit, along_tap / unit, 0};
  const std::optional<size_t> dimension =
      axis || tap ? dimension_of(element, axis, tap) : std::nullopt;
  if (dimension) {
    const Index& subscript = element->indices[*dimension];
    line = {step_of(subscript, axis), step_of(subscript, tap), subscript.constant()};
    unit = axis ? along_axis / line.stride : along_tap / line.dilation;
    if (line.stride * unit != along_axis || line.dilation * unit != along_tap) {
      miss(Progress::Axes, "its window slides along two axes of the operand at once");
    }
  } else if (along_axis == 0 && along_tap == 0 && !inside.empty()) {
    // There is one row, and it is where any of the conditions is 0.
    const bool is_start = step_of(inside[0], axis) + step_of(inside[0], tap) > 0;
    const Index subscript = is_start ? inside[0] : -inside[0];
    line = {step_of(subscript, axis), step_of(subscript, tap), subscript.constant()};
    const Rows rows(access, line);
    if (line.stride < 0 || line.dilation < 0 || line.constant > 0 || !rows.are({0, 0}))
      miss(Progress::Axes, "its padding is not just at the two ends of an axis");
    row = Var("row", 1);
    return {line.stride, line.dilation, -line.constant, 1};
  }

  const Rows rows(access, line);
  const Interval read = rows.read();
  // A stride can leave a few of the source's rows unread at either end, and they still count.
  Interval whole = read;
  if (dimension) {
    whole = {line.constant <= 0 ? 0 : read.min, element->tensor->shape[*dimension] - 1};
  } else if (const int64_t last = read.min + rows_before_next_step(offset, access, unit) - 1;
             last > read.max && last < read.max + line.stride) {
    whole.max = last;
  }
  Interval kept = read;
  if (rows.are({whole.min, kept.max})) kept.min = whole.min;
  if (!is_tight && rows.are({kept.min, whole.max})) kept.max = whole.max;
  if (!rows.are(kept)) miss(Progress::Axes, "its padding is not just at the two ends of an axis");

  row = Var("row", kept.max - kept.min + 1);
  if (axis) offset = offset - Index(axis) * along_axis;
  if (tap) offset = offset - Index(tap) * along_tap;
  offset = offset + (Index(row) + (kept.min - line.constant)) * unit;
  return {line.stride, line.dilation, kept.min - line.constant, row.extent()};
}

}  // namespace plait::accelerator
