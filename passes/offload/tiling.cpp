// For a scratchpad, tries round sizes along each axis that can be cut, and takes the tile that
// moves the fewest bytes among those that fit and keep within the primitive's limits.
#include "offload/tiling.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analysis/access.h"
#include "offload/equations.h"
#include "offload/miss.h"
#include "offload/symbols.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

// Starting a step costs about as much as moving this many bytes.
constexpr int64_t kStepBytes = 256;
constexpr size_t kMaxTiles = 400000;
// Only so many of the cheapest are held against limits that join several sizes.
constexpr size_t kMaxTried = 2000;

void check_limit(const Match& match, const Limit& limit, const Substitution& sizes) {
  if (match.evaluate(limit.condition, sizes) == literal(DType::Bool, 1)) return;
  std::vector<std::string> values = spell_sizes(limit.condition, sizes);
  for (const Expr& scalar : find_all(limit.condition, ExprKind::Read)) {
    values.push_back(
        fmt::format("{} is {}", scalar->tensor->name, spell(match.evaluate(scalar, {}))));
  }
  miss(Progress::Limits, "{}, which exceeds the limit {}{}{}", fmt::join(values, " and "),
       spell(limit.condition), limit.reason.empty() ? "" : ": ", limit.reason);
}

void check_limits(const Match& match, const Substitution& sizes) {
  for (const Limit& limit : match.primitive->limits) check_limit(match, limit, sizes);
}

int64_t reach_of(const Match& match, const Subscript& subscript, const Window& window) {
  return (subscript.tap ? (match.axes[*subscript.tap].extent() - 1) * window.dilation : 0) + 1;
}

// The size that `formula` is, if nothing else depends on it, so that each tile can have its own.
Var own_size(const Match& match, const Expr& formula) {
  const std::optional<Index> index = as_index(formula);
  Var size = index ? index->as_var() : Var();
  const auto is_in = [&](const auto& number) { return depends_on(number.first, size); };
  const bool is_own = size && count_uses(*match.primitive, size) == 1 &&
                      std::ranges::none_of(match.reading->numbers, is_in);
  return is_own ? size : Var();
}

bool can_cut(const Match& match, size_t axis) {
  const Primitive& primitive = *match.primitive;
  const bool adds_up = match.is_bare && primitive.accumulates != literal(DType::Bool, 0);
  if (!own_size(match, primitive.axes[axis].extent)) return false;
  if (axis >= match.rank()) return adds_up && !primitive.is_in_window(axis);
  for (const Operand& operand : primitive.operands) {
    for (size_t i = 0; i < operand.subscripts.size(); ++i) {
      const Subscript& subscript = operand.subscripts[i];
      if (subscript.plain || subscript.axis != axis) continue;
      const Window& window = match.operands.at(operand.symbol).windows[i];
      // No tile may lie wholly in the padding.
      const bool has_rows =
          window.padding < reach_of(match, subscript, window) &&
          ((match.axes[axis].extent() - 1) * window.stride) - window.padding < window.extent;
      if (!has_rows || !own_size(match, operand.shape[i]) ||
          (window.padding != 0 && !own_size(match, -subscript.offset))) {
        return false;
      }
    }
  }
  return true;
}

// Largest first: the whole, powers of two, and three times those.
std::vector<int64_t> lengths_along(const Match& match, size_t axis) {
  if (const std::optional<int64_t> fixed = match.primitive->fixed_extent(axis)) return {*fixed};
  const int64_t whole = match.axes[axis].extent();
  if (!can_cut(match, axis)) return {whole};
  std::vector<int64_t> lengths{whole};
  for (int64_t power = 1; power < whole; power *= 2) {
    lengths.push_back(power);
    if (3 * power < whole) lengths.push_back(3 * power);
  }
  std::ranges::sort(lengths, std::greater{});

  const Var size = own_size(match, match.primitive->axes[axis].extent);
  FurthestMiss refusal;
  std::erase_if(lengths, [&](int64_t length) {
    try {
      for (const Limit& limit : match.primitive->limits) {
        if (limit.condition->vars != VarSet{size}) continue;
        check_limit(match, limit, {{size, length}});
        if (whole % length != 0) check_limit(match, limit, {{size, whole % length}});
      }
      return false;
    } catch (const Miss& reason) {
      refusal.add(reason);
      return true;
    }
  });
  if (lengths.empty()) throw Miss(refusal.get());
  return lengths;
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

int64_t traffic_of(const Match& match, const Shape& tile) {
  const Shape counts = count_tiles(match, tile);
  const int64_t steps = element_count(counts);
  int64_t bytes = steps * kStepBytes;
  for (const Operand& operand : match.primitive->operands) {
    if (!operand.memory) continue;
    bytes += steps / period_of(match, operand, counts) * tile_bytes(match, operand, tile);
  }
  return bytes;
}

// Tiles differ only at the ends of each axis.
void check_limits_of_tiles(const Match& match, const Shape& tile) {
  std::vector<std::vector<Index>> positions{{}};
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    const int64_t count = ceil_div(match.axes[axis].extent(), tile[axis]);
    const int64_t ends = match.primitive->is_in_window(axis) ? 8 : 1;
    std::vector<std::vector<Index>> longer;
    for (int64_t i = 0; i < count; i = i + 1 == ends ? std::max(i + 1, count - ends) : i + 1) {
      for (const std::vector<Index>& position : positions) {
        longer.emplace_back(position).emplace_back(i);
      }
    }
    positions = std::move(longer);
  }
  for (const auto& position : positions) check_limits(match, Tile(match, tile, position).sizes());
}

Shape choose_scratchpad_tile(const Match& match) {
  std::vector<Shape> tiles{{}};
  for (size_t axis = 0; axis < match.axes.size(); ++axis) {
    std::vector<int64_t> lengths = lengths_along(match, axis);
    while (lengths.size() > 2 && lengths.size() * tiles.size() > kMaxTiles) {
      lengths.erase(lengths.begin() + 1);
    }
    std::vector<Shape> longer;
    for (const Shape& tile : tiles) {
      for (const int64_t length : lengths) longer.emplace_back(tile).push_back(length);
    }
    tiles = std::move(longer);
  }
  std::multimap<int64_t, const Shape*> by_traffic;
  for (const Shape& tile : tiles) {
    if (assign_slots(match, tile)) by_traffic.emplace(traffic_of(match, tile), &tile);
    if (by_traffic.size() > kMaxTried) by_traffic.erase(std::prev(by_traffic.end()));
  }
  if (by_traffic.empty()) {
    const Memory& memory = *match.primitive->result().memory;
    miss(Progress::Limits, "even its smallest tile, {}, does not fit the memory '{}' of {} bytes",
         fmt::join(tiles.back(), " x "), memory.name, memory.bytes);
  }
  FurthestMiss furthest;
  for (const auto& [traffic, tile] : by_traffic) {
    try {
      if (!match.primitive->limits.empty()) check_limits_of_tiles(match, *tile);
      return *tile;
    } catch (const Miss& reason) {
      furthest.add(reason);
    }
  }
  throw Miss(furthest.get());
}

}  // namespace

void require_neutral_zeros(const Match& match, size_t axis) {
  const Primitive& primitive = *match.primitive;
  const Expr reduction = find_reduction(primitive.result().body);
  const Expr term = rewrite(reduction->operands[0], [&](const Expr& node) {
    const auto is_along = [&](const Subscript& subscript) { return subscript.tap == axis; };
    const bool is_zero =
        node->tensor && std::ranges::any_of(primitive.operand_of(node).subscripts, is_along);
    return is_zero ? literal(node->dtype, 0) : node;
  });
  if (is_same_number(without_zero_products(match.evaluate(term, match.sizes)),
                     literal(identity_of(reduction->op, reduction->dtype)))) {
    return;
  }
  miss(Progress::Limits,
       "it does not fill a tile along '{}', and zeros there would change the result",
       match.axes[axis].name());
}

Shape choose_tile(const Match& match) {
  const Primitive& primitive = *match.primitive;
  const bool has_memory = primitive.result().memory != nullptr;
  Shape tile;
  for (size_t axis = 0; axis < match.axes.size(); ++axis) {
    const int64_t whole = match.axes[axis].extent();
    tile.push_back(primitive.fixed_extent(axis).value_or(whole));
    if (axis < match.rank()) continue;
    const bool adds_up =
        match.is_bare && (!has_memory || primitive.accumulates != literal(DType::Bool, 0));
    if (whole > tile.back() && !adds_up) {
      miss(Progress::Limits,
           "it reduces {} terms along '{}', and the primitive takes {} and no more", whole,
           match.axes[axis].name(), tile.back());
    }
    if (whole % tile.back() != 0) require_neutral_zeros(match, axis);
  }
  if (has_memory) return choose_scratchpad_tile(match);
  check_limits(match, match.sizes);
  return tile;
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
