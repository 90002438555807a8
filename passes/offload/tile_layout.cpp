#include "offload/tile_layout.h"

#include <algorithm>
#include <map>

#include <numeric>
#include "offload/layout.h"
#include "offload/symbols.h"
#include "plait/ir/rewrite.h"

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

bool has_address(const Match& match, const Operand& operand) {
  return operand.role != Role::Scalar && match.primitive->passes(operand);
}

std::optional<size_t> plain_axis(const Match& match, const Operand& operand, size_t dimension) {
  if (operand.role == Role::Result) return dimension;
  if (operand.role == Role::Tensor) return operand.subscripts[dimension].plain;
  if (operand.role != Role::Precomputed) return std::nullopt;
  // A table runs along the axis that it reads its operands along.
  for (const Expr& element : find_all(operand.body, ExprKind::Read)) {
    const std::vector<Subscript>& subscripts = match.primitive->operand_of(element).subscripts;
    for (size_t i = 0; i < subscripts.size(); ++i) {
      const std::optional<size_t> axis = subscripts[i].plain;
      if (axis && element->indices[i] == operand.axes[dimension] &&
          operand.shape[dimension] == match.primitive->axes[*axis].extent)
        return axis;
    }
  }
  return std::nullopt;
}

int64_t block_along(const Match& match, size_t axis) {
  int64_t block = 1;
  for (const Operand& operand : match.primitive->operands) {
    for (const Digit& digit : operand.layout) {
      if (digit.modulus > 0 || !has_address(match, operand)) continue;
      const int64_t own = digit.divisor * digit.multiple;
      if (plain_axis(match, operand, digit.axis) == axis) block = std::lcm(block, own);
      // A window's rows start anywhere.
      if (own > 1 && operand.role == Role::Tensor && !operand.subscripts[digit.axis].plain &&
          operand.subscripts[digit.axis].axis == axis)
        return match.axes[axis].extent();
    }
  }
  return block;
}

namespace {

// Whether each tile's part of a precomputed table is a slice of the whole one's.
bool slices_table(const Match& match, const Operand& table, size_t axis) {
  for (size_t i = 0; i < table.shape.size(); ++i) {
    if (plain_axis(match, table, i) == axis) return axis < match.rank();
  }
  const VarSet& sizes = match.primitive->axes[axis].extent->vars;
  const auto is_concerned = [&](const Expr& expr) {
    return std::ranges::find_first_of(expr->vars, sizes) != expr->vars.end();
  };
  const auto is_along = [&](const Expr& element) {
    return uses_axis(match.primitive->operand_of(element), axis);
  };
  return std::ranges::none_of(table.shape, is_concerned) && !is_concerned(table.body) &&
         std::ranges::none_of(find_all(table.body, ExprKind::Read), is_along);
}

bool can_cut_window(const Match& match, const Operand& operand, size_t dimension) {
  const Subscript& subscript = operand.subscripts[dimension];
  const Window& window = match.operands.at(operand.symbol).windows[dimension];
  const int64_t positions = match.axes[subscript.axis.value_or(0)].extent();
  // No tile may lie wholly in the padding.
  const bool has_rows = window.padding < reach_of(match, subscript, window) &&
                        ((positions - 1) * window.stride) - window.padding < window.extent;
  return has_rows && own_size(match, operand.shape[dimension]) &&
         (window.padding == 0 || own_size(match, -subscript.offset));
}

int64_t most_along(const Match& match, const Operand& operand, size_t dimension,
                   const Shape& tile) {
  if (const std::optional<size_t> plain = plain_axis(match, operand, dimension))
    return tile[*plain];
  if (operand.role != Role::Tensor) {
    Substitution sizes = match.sizes;
    for (size_t axis = 0; axis < tile.size() && operand.role == Role::Workspace; ++axis) {
      const auto entry =
          std::ranges::find(sizes, own_size(match, match.primitive->axes[axis].extent),
                            &Substitution::value_type::first);
      if (entry != sizes.end()) entry->second = tile[axis];
    }
    return std::max<int64_t>(substitute(operand.shape[dimension], sizes)->value.as_int(), 1);
  }
  const Subscript& subscript = operand.subscripts[dimension];
  const Window& window = match.operands.at(operand.symbol).windows[dimension];
  const size_t axis = subscript.axis.value_or(0);
  if (!subscript.axis || tile[axis] >= match.axes[axis].extent()) return window.extent;
  return std::min(((tile[axis] - 1) * window.stride) + reach_of(match, subscript, window),
                  window.extent);
}

// A window's largest tile may have all the rows, and yet the others start later or end sooner.
bool is_window_cut(const Match& match, const Operand& operand, size_t dimension,
                   const Shape& tile) {
  if (operand.role != Role::Tensor) return false;
  const Subscript& subscript = operand.subscripts[dimension];
  return !subscript.plain && subscript.axis &&
         tile[*subscript.axis] < match.axes[*subscript.axis].extent();
}

// Whether each tile of an operand in main memory is there as the primitive wants it.
bool is_in_place(const Match& match, const Operand& operand, const Shape& tile) {
  for (size_t i = 0; i < operand.shape.size(); ++i) {
    const std::optional<size_t> axis = plain_axis(match, operand, i);
    if (axis && match.primitive->fixed_extent(*axis) &&
        match.axes[*axis].extent() % tile[*axis] != 0)
      return false;
  }
  const Shape part = tile_shape(match, operand, tile);
  const Shape whole = tile_shape(match, operand, extents_of(match.axes));
  bool has_started = false;
  int64_t stride = element_count(whole) * byte_size(operand.symbol->dtype);
  for (size_t i = 0; i < part.size(); ++i) {
    stride /= whole[i];
    const bool is_cut =
        part[i] != whole[i] ||
        (whole[i] > 1 && is_window_cut(match, operand, operand.layout[i].axis, tile));
    if (is_cut && (has_started || stride % operand.alignment != 0)) return false;
    has_started |= part[i] > 1 && (i > 0 || !operand.row_stride);
  }
  return true;
}

}  // namespace

bool can_cut(const Match& match, size_t axis) {
  const Primitive& primitive = *match.primitive;
  const bool adds_up = match.is_bare && primitive.accumulates != literal(DType::Bool, 0);
  if (!own_size(match, primitive.axes[axis].extent)) return false;
  if (axis >= match.rank() && (!adds_up || primitive.is_in_window(axis))) return false;
  for (const Operand& operand : primitive.operands) {
    if (operand.role == Role::Precomputed && primitive.passes(operand) &&
        !slices_table(match, operand, axis))
      return false;
    for (size_t i = 0; i < operand.subscripts.size(); ++i) {
      const Subscript& subscript = operand.subscripts[i];
      if (!subscript.plain && subscript.axis == axis && !can_cut_window(match, operand, i))
        return false;
    }
  }
  return true;
}

Shape tile_shape(const Match& match, const Operand& operand, const Shape& tile) {
  Shape logical(operand.shape.size());
  for (size_t i = 0; i < logical.size(); ++i) logical[i] = most_along(match, operand, i, tile);
  return stored_shape(operand, logical);
}

int64_t tile_bytes(const Match& match, const Operand& operand, const Shape& tile) {
  return element_count(tile_shape(match, operand, tile)) * byte_size(operand.symbol->dtype);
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
  if (rows_ && subscript.axis == rows_->first) return rows_->second;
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

Tile::Range Tile::range_of(const Operand& operand, size_t dimension) const {
  if (const std::optional<size_t> plain = plain_axis(match_, operand, dimension))
    return axes_[*plain];
  if (operand.role == Role::Tensor)
    return range_of_window(operand.subscripts[dimension],
                           match_.operands.at(operand.symbol).windows[dimension]);
  Shape tile;
  for (const Range& axis : axes_) tile.push_back(axis.most);
  return Range::of(0, most_along(match_, operand, dimension, tile));
}

std::vector<Tile::Range> Tile::ranges(const Operand& operand) const {
  std::vector<Range> ranges;
  for (const Digit& digit : operand.layout) {
    const Range logical = range_of(operand, digit.axis);
    const auto blocks = [&](const Index& count) {
      return ceil_div(count, digit.divisor * digit.multiple) * digit.multiple;
    };
    ranges.push_back(digit.modulus > 0
                         ? Range::of(0, digit.modulus)
                         : Range{floor_div(logical.first, digit.divisor), blocks(logical.count),
                                 blocks(logical.pitch), blocks(logical.most).constant()});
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
      const Range rows = range_of_window(subscript, window);
      const Index before = window.padding - (axes_[*subscript.axis].first * window.stride);
      set(operand.shape[i], rows.count);
      set(-subscript.offset, rows_ ? before + rows.first : max(before, 0));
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

bool moves_with(const Match& match, const Operand& operand, size_t loop) {
  if (loop < match.outer.size()) {
    const auto moves = [&](const Expr& element) {
      const auto matched = match.operands.find(element->tensor);
      return matched != match.operands.end() &&
             depends_on(matched->second.view.element, match.outer[loop]);
    };
    if (operand.role == Role::Precomputed)
      return std::ranges::any_of(find_all(operand.body, ExprKind::Read), moves);
    return operand.role == Role::Result ||
           (operand.role == Role::Tensor &&
            depends_on(match.operands.at(operand.symbol).view.element, match.outer[loop]));
  }
  const size_t axis = loop - match.outer.size();
  for (size_t i = 0; i < operand.shape.size(); ++i) {
    if (plain_axis(match, operand, i) == axis) return true;
  }
  return uses_axis(operand, axis);
}

int64_t period_of(const Match& match, const Operand& operand, const Shape& counts) {
  int64_t period = 1;
  for (size_t loop = counts.size(); loop-- > 0;) {
    if (counts[loop] > 1 && moves_with(match, operand, loop)) break;
    period *= counts[loop];
  }
  return period;
}

const Operand* find_scattered(const Match& match, const Shape& tile) {
  for (const Operand& operand : match.primitive->operands) {
    if (has_address(match, operand) && !operand.memory && operand.role != Role::Workspace &&
        !is_in_place(match, operand, tile))
      return &operand;
  }
  return nullptr;
}

SlotPlan assign_slots(const Match& match, const Shape& tile) {
  const Shape counts = count_tiles(match, tile);
  SlotPlan plan;
  for (const Operand& operand : match.primitive->operands) {
    if (!operand.memory || !has_address(match, operand)) continue;
    const bool changes = period_of(match, operand, counts) < element_count(counts);
    plan.slots[operand.symbol] = {
        .bytes = round_up(tile_bytes(match, operand, tile), alignment_of(operand)),
        .count = changes ? 2 : 1};
  }
  while (true) {
    std::map<const Memory*, int64_t> used;
    plan.overfull = nullptr;
    for (const Operand& operand : match.primitive->operands) {
      if (!plan.slots.contains(operand.symbol)) continue;
      Slots& own = plan.slots.at(operand.symbol);
      int64_t& end = used[operand.memory.get()];
      own.first = round_up(end, alignment_of(operand));
      end = own.first + (own.count * own.bytes);
      if (!plan.overfull && end > operand.memory->bytes) plan.overfull = operand.memory.get();
    }
    if (!plan.overfull) return plan;
    plan.needed = used.at(plan.overfull);
    Slots* largest = nullptr;
    for (const Operand& operand : match.primitive->operands) {
      if (operand.memory.get() != plan.overfull || !plan.slots.contains(operand.symbol)) continue;
      Slots& own = plan.slots.at(operand.symbol);
      if (own.count > 1 && (!largest || own.bytes > largest->bytes)) largest = &own;
    }
    if (!largest) return plan;
    largest->count = 1;
    largest->is_reused = plan.stalls = true;
  }
}

}  // namespace plait::accelerator
