// Cuts consecutive groups into strips of rows, and runs each strip just before it is needed.
//
//   b[0..6] = f(a);  c[0..6] = g(b), which reads one row to each side
//   =>   b[0..2];  b[2..4];  c[0..2];  b[4..6];  c[2..4];  c[4..6]
//
// Only a narrow band of `b` is then live at once. Liveness is by region, so plan_arena lets that
// band slide between what is written of `c` and what is left of `a`: the effect of a ring buffer,
// with no modulo and no copy. The middle strips read alike, and so share one kernel.
#include <algorithm>
#include <span>
#include <utility>

#include "memory/buffers.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/strips.h"

namespace plait {
namespace {

// Each layer of a chain adds its band to the others', so a longer one gains nothing.
constexpr size_t kMaxChain = 16;

// The axis that divides the target into runs that do not interleave, or a null one.
Var row_axis(const Nest& nest) {
  const Index& offset = nest.target.offset;
  for (const Var& axis : offset.vars()) {
    const int64_t stride = offset.stride(axis).value_or(0);
    const Interval row = (offset - Index(axis) * stride).range();
    if (stride > row.max - row.min) return axis;
  }
  return {};
}

// Padding counts as read, as it does in the ranges that the arena is planned from.
struct Access {
  Buffer buffer;
  Interval elements;
  bool is_store = false;
};

struct Strip {
  Group group;
  std::vector<Access> accesses;
};

std::vector<Strip> cut(const Group& group, int64_t count) {
  const Nest& whole = group.nests.front();
  const Var axis = row_axis(whole);
  const int64_t height = ceil_div(axis.extent(), count);
  std::vector<Strip> strips;
  for (int64_t first = 0; first < axis.extent(); first += height) {
    const Var row(axis.name(), std::min(height, axis.extent() - first));
    const Substitution narrowing{{axis, Index(row) + first}};
    Nest nest{whole.axes,
              {whole.target.buffer, substitute(whole.target.offset, narrowing)},
              substitute(whole.value, narrowing)};
    std::ranges::replace(nest.axes, axis, row);
    std::vector<Access> accesses{{nest.target.buffer, nest.target.offset.range(), true}};
    for (const Expr& load : loads_in(nest)) {
      accesses.push_back({load->buffer, load->indices[0].range()});
    }
    strips.push_back({{group.tensor, group.ops, {nest}}, accesses});
  }
  return strips;
}

bool conflict(const Strip& one, const Strip& other) {
  return std::ranges::any_of(one.accesses, [&](const Access& a) {
    return std::ranges::any_of(other.accesses, [&](const Access& b) {
      return a.buffer == b.buffer && (a.is_store || b.is_store) &&
             a.elements.min <= b.elements.max && b.elements.min <= a.elements.max;
    });
  });
}

class Interleaver {
 public:
  Interleaver(std::span<const Group> groups, int64_t count) : count_(count), done_(groups.size()) {
    for (const Group& group : groups) layers_.push_back(cut(group, count));
  }

  // The layers that nothing in the chain waits for advance in step, and pull the others along.
  std::vector<Group> interleave() && {
    std::vector<size_t> ends;
    for (size_t layer = 0; layer < layers_.size(); ++layer) {
      if (!is_awaited(layer)) ends.push_back(layer);
    }
    for (int64_t turn = 1; turn <= count_; ++turn) {
      for (const size_t layer : ends) {
        advance(layer, ceil_div(turn * std::ssize(layers_[layer]), count_));
      }
    }
    for (size_t layer = 0; layer < layers_.size(); ++layer) advance(layer, layers_[layer].size());
    return std::move(order_);
  }

 private:
  // How many of an earlier layer's strips must run before `strip`.
  size_t count_needed(size_t layer, const Strip& strip) const {
    size_t count = layers_[layer].size();
    while (count > 0 && !conflict(layers_[layer][count - 1], strip)) --count;
    return count;
  }

  bool is_awaited(size_t layer) const {
    for (const std::vector<Strip>& later : std::span(layers_).subspan(layer + 1)) {
      for (const Strip& strip : later) {
        if (count_needed(layer, strip) > 0) return true;
      }
    }
    return false;
  }

  void advance(size_t layer, size_t count) {
    for (; done_[layer] < count; ++done_[layer]) {
      const Strip& strip = layers_[layer][done_[layer]];
      for (size_t earlier = layer; earlier-- > 0;) advance(earlier, count_needed(earlier, strip));
      order_.push_back(strip.group);
    }
  }

  int64_t count_;
  std::vector<std::vector<Strip>> layers_;
  std::vector<size_t> done_;
  std::vector<Group> order_;
};

}  // namespace

int64_t count_rows(const Group& group) {
  if (group.nests.size() != 1) return 1;
  const Nest& nest = group.nests.front();
  const Var axis = row_axis(nest);
  // A plain copy is one that reuse_inputs removes, if it is left whole.
  if (!axis || nest.is_ordered || nest.target.offset.is_checked() ||
      (nest.value->kind == ExprKind::Load && nest.value->indices[0] == nest.target.offset)) {
    return 1;
  }
  const bool follows_an_operand = std::ranges::any_of(loads_in(nest), [&](const Expr& load) {
    return load->buffer->space != Space::Constant && load->indices[0].depends_on(axis);
  });
  return follows_an_operand ? axis.extent() : 1;
}

GroupedProgram interleave_strips(GroupedProgram program, const Strips& strips) {
  const std::vector<Group> groups = std::exchange(program.groups, {});
  for (size_t first = 0; first < groups.size();) {
    size_t length = 0;
    while (length < kMaxChain && std::ranges::binary_search(strips.groups, first + length)) {
      ++length;
    }
    if (length == 0) {
      program.groups.push_back(groups[first++]);
      continue;
    }
    std::ranges::move(
        Interleaver(std::span(groups).subspan(first, length), strips.count).interleave(),
        std::back_inserter(program.groups));
    first += length;
  }
  return program;
}

}  // namespace plait
