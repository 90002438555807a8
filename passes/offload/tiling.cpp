// For a scratchpad, tries round sizes along each axis that can be cut, and takes the tile that
// moves the fewest bytes among those that fit and keep within the primitive's limits. A tile that
// has room for only one buffer of some operand is the last resort.
#include "offload/tiling.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analysis/access.h"
#include "offload/equations.h"
#include "offload/miss.h"
#include "offload/run.h"
#include "offload/symbols.h"
#include "offload/tile_layout.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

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

// Largest first: the whole, powers of two of blocks, and three times those.
std::vector<int64_t> lengths_along(const Match& match, size_t axis) {
  const int64_t whole = match.axes[axis].extent();
  const int64_t block = block_along(match, axis);
  if (const std::optional<int64_t> fixed = match.primitive->fixed_extent(axis)) {
    if (*fixed < whole && *fixed % block != 0)
      miss(Progress::Limits, "a tile of {} along '{}' is not whole blocks of {}", *fixed,
           match.axes[axis].name(), block);
    return {*fixed};
  }
  if (!can_cut(match, axis)) return {whole};
  std::vector<int64_t> lengths{whole};
  for (int64_t power = block; power < whole; power *= 2) {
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

Traffic count_traffic(const Match& match, const Shape& tile, const SlotPlan& plan) {
  const Shape counts = count_tiles(match, tile);
  Traffic traffic{.calls = element_count(counts)};
  for (const Operand& operand : match.primitive->operands) {
    if (!plan.slots.contains(operand.symbol) || operand.role == Role::Workspace) continue;
    const Shape part = tile_shape(match, operand, tile);
    const int64_t times = traffic.calls / period_of(match, operand, counts);
    traffic.move(part, tile_shape(match, operand, extents_of(match.axes)), operand.symbol->dtype,
                 times);
    traffic.exposed_bytes += (plan.slots.at(operand.symbol).is_reused ? times : 1) *
                             element_count(part) * byte_size(operand.symbol->dtype);
  }
  traffic.overlap(traffic.bytes - traffic.exposed_bytes,
                  element_count(extents_of(match.axes)) * match.repeats());
  return traffic;
}

// `tiles` are the largest first, and none of them will do.
[[noreturn]] void explain_misfit(const Match& match, const std::vector<Shape>& tiles) {
  const Primitive& primitive = *match.primitive;
  const Shape* closest = nullptr;
  SlotPlan plan;
  for (const Shape& tile : tiles) {
    if (find_scattered(match, tile)) continue;
    SlotPlan next = assign_slots(match, tile);
    if (closest && next.needed - next.overfull->bytes > plan.needed - plan.overfull->bytes)
      continue;
    closest = &tile;
    plan = std::move(next);
  }
  if (!closest) {
    miss(Progress::Limits,
         "it must be cut into tiles, and those of '{}' would not lie in one piece in main memory",
         find_scattered(match, tiles.back())->name());
  }
  std::vector<std::string> lengths, shares;
  for (size_t axis = 0; axis < closest->size(); ++axis) {
    const std::string name =
        primitive.fixed_extent(axis) ? match.axes[axis].name() : spell(primitive.axes[axis].extent);
    const std::string length = fmt::format("{}={}", name, (*closest)[axis]);
    if (std::ranges::count(lengths, length) == 0) lengths.push_back(length);
  }
  for (const Operand& operand : primitive.operands) {
    if (operand.memory.get() == plan.overfull && plan.slots.contains(operand.symbol))
      shares.push_back(
          fmt::format("{} for '{}'", plan.slots.at(operand.symbol).bytes, operand.name()));
  }
  miss(Progress::Limits,
       "even its smallest tile ({}) does not fit the memory '{}' of {} bytes: it needs {}, with {}",
       fmt::join(lengths, ", "), plan.overfull->name, plan.overfull->bytes, plan.needed,
       fmt::join(shares, ", "));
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
  // A layer that can be part of a run is cut again there, to hide its transfers.
  const auto price = can_join(match) ? &Traffic::cost : &Traffic::delay;
  std::multimap<std::pair<bool, int64_t>, const Shape*> by_traffic;
  for (const Shape& tile : tiles) {
    if (find_scattered(match, tile)) continue;
    const SlotPlan plan = assign_slots(match, tile);
    if (plan.overfull) continue;
    by_traffic.emplace(std::pair(plan.stalls, (count_traffic(match, tile, plan).*price)()), &tile);
    if (by_traffic.size() > kMaxTried) by_traffic.erase(std::prev(by_traffic.end()));
  }
  if (by_traffic.empty()) explain_misfit(match, tiles);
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

// With few parts, and as even as they can be. Tiles that overhang are filled out with zeros.
std::vector<int64_t> even_lengths(const Match& match, size_t axis) {
  constexpr int64_t kFewParts = 8;
  const Primitive& primitive = *match.primitive;
  std::vector<int64_t> lengths{match.tile[axis]};
  const auto is_limited = [&](const Limit& limit) {
    return depends_on(limit.condition, own_size(match, primitive.axes[axis].extent));
  };
  if (!own_size(match, primitive.axes[axis].extent) || primitive.is_in_window(axis) ||
      (axis >= match.rank() && !match.is_bare) ||
      std::ranges::none_of(primitive.limits, is_limited))
    return lengths;
  for (int64_t parts = 2; parts <= kFewParts; ++parts)
    lengths.push_back(ceil_div(lengths[0], parts));
  for (int64_t power = 1; power < lengths[0]; power *= 2) lengths.push_back(power);
  return lengths;
}

// Gives all the tiles the same sizes, as if the primitive's extents were fixed.
bool cut_to_limits(Match& match) {
  std::vector<Shape> tiles{{}};
  for (size_t axis = 0; axis < match.axes.size(); ++axis) {
    std::vector<Shape> longer;
    for (const int64_t length : even_lengths(match, axis)) {
      for (const Shape& tile : tiles) longer.emplace_back(tile).push_back(length);
    }
    if (longer.size() > kMaxTiles) return false;
    tiles = std::move(longer);
  }
  std::ranges::stable_sort(tiles, {}, [&](const Shape& tile) {
    return std::pair(element_count(count_tiles(match, tile)), element_count(tile));
  });
  for (const Shape& tile : tiles) {
    Substitution sizes = match.sizes;
    for (size_t axis = 0; axis < tile.size(); ++axis) {
      if (tile[axis] == match.tile[axis]) continue;
      const Var size = own_size(match, match.primitive->axes[axis].extent);
      std::ranges::find(sizes, size, &Substitution::value_type::first)->second = tile[axis];
    }
    if (!is_within_limits(match, sizes)) continue;
    for (size_t axis = match.rank(); axis < tile.size(); ++axis) {
      if (match.axes[axis].extent() % tile[axis] != 0) require_neutral_zeros(match, axis);
    }
    match.tile = tile;
    match.sizes = sizes;
    match.writes_target = true;
    return true;
  }
  return false;
}

}  // namespace

Traffic traffic_of(const Match& match) {
  return count_traffic(match, match.tile, assign_slots(match, match.tile));
}

bool is_within_limits(const Match& match, const Substitution& sizes) {
  return std::ranges::all_of(match.primitive->limits, [&](const Limit& limit) {
    return match.evaluate(limit.condition, sizes) == literal(DType::Bool, 1);
  });
}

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

void choose_tile(Match& match) {
  const Primitive& primitive = *match.primitive;
  const bool has_memory = primitive.has_memory();
  Shape& tile = match.tile;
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
  if (!has_memory && (is_within_limits(match, match.sizes) || cut_to_limits(match))) return;
  // Only tiles with sizes of their own can cut a window.
  match.is_pipelined = true;
  try {
    for (size_t axis = match.rank(); axis < tile.size(); ++axis) {
      if (match.axes[axis].extent() > tile[axis] &&
          primitive.accumulates == literal(DType::Bool, 0))
        miss(Progress::Limits, "it does not accumulate");
    }
    tile = choose_scratchpad_tile(match);
  } catch (const Miss&) {
    if (!has_memory) check_limits(match, match.sizes);
    throw;
  }
}

}  // namespace plait::accelerator
