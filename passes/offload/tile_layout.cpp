#include "offload/tile_layout.h"

#include <algorithm>
#include <map>

#include "offload/symbols.h"

namespace plait::accelerator {

int64_t reach_of(const Match& match, const Subscript& subscript, const Window& window) {
  return (subscript.tap ? (match.axes[*subscript.tap].extent() - 1) * window.dilation : 0) + 1;
}

Var own_size(const Match& match, const Expr& formula) {
  const std::optional<Index> index = as_index(formula);
  Var size = index ? index->as_var() : Var();
  const auto is_in = [&](const auto& number) { return depends_on(number.first, size); };
  const bool is_own = size && count_uses(*match.primitive, size) == 1 &&
                      std::ranges::none_of(match.reading->numbers, is_in);
  return is_own ? size : Var();
}

int64_t tile_bytes(const Match& match, const Operand& operand, const Shape& tile) {
  int64_t bytes = byte_size(operand.symbol->dtype);
  for (size_t i = 0; i < operand.shape.size(); ++i) {
    const std::optional<size_t> plain = operand.body ? i : operand.subscripts[i].plain;
    if (plain) {
      bytes *= tile[*plain];
      continue;
    }
    const Subscript& subscript = operand.subscripts[i];
    const Window& window = match.operands.at(operand.symbol).windows[i];
    const size_t axis = subscript.axis.value_or(0);
    const bool is_cut = subscript.axis && tile[axis] < match.axes[axis].extent();
    const int64_t rows =
        is_cut ? ((tile[axis] - 1) * window.stride) + reach_of(match, subscript, window)
               : INT64_MAX;
    bytes *= std::min(rows, window.extent);
  }
  return bytes;
}

Tile::Tile(const Match& match, const Shape& shape, const std::vector<Index>& position)
    : match_(match) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Index first = position[axis] * shape[axis];
    const bool is_fixed = match.primitive->fixed_extent(axis).has_value();
    const int64_t whole = match.axes[axis].extent();
    const Index count = whole % shape[axis] == 0 ? shape[axis] : min(shape[axis], whole - first);
    axes_.push_back({first, count, is_fixed ? shape[axis] : count, shape[axis]});
  }
}

Tile::Range Tile::range_of_window(const Subscript& subscript, const Window& window) const {
  if (!subscript.axis || axes_[*subscript.axis].most == match_.axes[*subscript.axis].extent()) {
    return {0, window.extent, window.extent, window.extent};
  }
  const Range& along = axes_[*subscript.axis];
  const int64_t reach = reach_of(match_, subscript, window);
  const Index start = along.first * window.stride - window.padding;
  const Index first = max(start, 0);
  const Index count = min(start + (along.count - 1) * window.stride + reach, window.extent) - first;
  return {first, count, count, std::min(((along.most - 1) * window.stride) + reach, window.extent)};
}

std::vector<Tile::Range> Tile::ranges(const Operand& operand) const {
  if (operand.body) return {axes_.begin(), axes_.begin() + std::ssize(operand.shape)};
  std::vector<Range> ranges;
  for (const Subscript& subscript : operand.subscripts) {
    const Window& window = match_.operands.at(operand.symbol).windows[ranges.size()];
    ranges.push_back(subscript.plain ? axes_[*subscript.plain]
                                     : range_of_window(subscript, window));
  }
  return ranges;
}

Substitution Tile::sizes() const {
  Substitution sizes = match_.sizes;
  const auto set = [&](const Expr& formula, const Index& value) {
    const auto entry =
        std::ranges::find(sizes, own_size(match_, formula), &Substitution::value_type::first);
    if (entry != sizes.end()) entry->second = value;
  };
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    set(match_.primitive->axes[axis].extent, axes_[axis].count);
  }
  for (const Operand& operand : match_.primitive->operands) {
    for (size_t i = 0; i < operand.subscripts.size(); ++i) {
      const Subscript& subscript = operand.subscripts[i];
      if (subscript.plain || !subscript.axis) continue;
      const Window& window = match_.operands.at(operand.symbol).windows[i];
      set(operand.shape[i], range_of_window(subscript, window).count);
      set(-subscript.offset, max(window.padding - axes_[*subscript.axis].first * window.stride, 0));
    }
  }
  return sizes;
}

Shape count_tiles(const Match& match, const Shape& tile) {
  Shape counts = extents_of(match.outer);
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    counts.push_back(ceil_div(match.axes[axis].extent(), tile[axis]));
  }
  return counts;
}

int64_t period_of(const Match& match, const Operand& operand, const Shape& counts) {
  const auto moves = [&](size_t loop) {
    if (loop < match.outer.size()) {
      return operand.body ||
             depends_on(match.operands.at(operand.symbol).view.element, match.outer[loop]);
    }
    const size_t axis = loop - match.outer.size();
    return operand.body ? axis < match.rank() : uses_axis(operand, axis);
  };
  int64_t period = 1;
  for (size_t loop = counts.size(); loop-- > 0;) {
    if (counts[loop] > 1 && moves(loop)) break;
    period *= counts[loop];
  }
  return period;
}

std::optional<std::unordered_map<Tensor, Slots>> assign_slots(const Match& match,
                                                              const Shape& tile) {
  const Shape counts = count_tiles(match, tile);
  std::unordered_map<Tensor, Slots> slots;
  std::map<const Memory*, int64_t> used;
  for (const Operand& operand : match.primitive->operands) {
    if (!operand.memory) continue;
    const int64_t alignment =
        std::max<int64_t>(operand.alignment, byte_size(operand.symbol->dtype));
    int64_t& end = used[operand.memory.get()];
    const Slots own{round_up(end, alignment), round_up(tile_bytes(match, operand, tile), alignment),
                    period_of(match, operand, counts) < element_count(counts) ? 2 : 1};
    end = own.first + (own.count * own.bytes);
    if (end > operand.memory->bytes) return std::nullopt;
    slots[operand.symbol] = own;
  }
  return slots;
}

}  // namespace plait::accelerator
