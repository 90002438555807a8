// Lists the calls of a run, and what each needs in the scratchpad.
//
// Each band starts from its share of the rows that are stored, and goes backwards to find the rows
// that it needs of every tensor. A call must find each operand dense, so a layer whose input has
// more rows than it needs takes them all, and an element-wise one goes plane by plane.
#include <algorithm>
#include <map>
#include <ranges>

#include "offload/calls.h"
#include "offload/run.h"
#include "offload/symbols.h"
#include "offload/tiling.h"

namespace plait::accelerator {
namespace {

// The calls are written out one by one.
constexpr size_t kMaxSteps = 512;

using Range = Tile::Range;

// Ends an attempt.
struct Unsuited : std::exception {};
void require(bool is_so) {
  if (!is_so) throw Unsuited();
}

// A tensor as it is stored: planes of rows.
struct Planes {
  int64_t count = 1, rows = 1, row_size = 1;
  bool operator==(const Planes&) const = default;
};

struct Rows {
  int64_t first = INT64_MAX, end = 0;

  bool operator==(const Rows&) const = default;
  int64_t count() const { return end - first; }
  void include(const Rows& other) {
    *this = {std::min(first, other.first), std::max(end, other.end)};
  }
};

bool is_activation(const DeviceLayer& layer, const Operand& operand) {
  const auto home = layer.homes.find(operand.symbol);
  return home != layer.homes.end() && home->second.start.buffer->space != Space::Constant;
}

auto activations_of(const DeviceLayer& layer) {
  return layer.match.primitive->operands |
         std::views::filter([&](const Operand& operand) { return is_activation(layer, operand); });
}

// The stored dimension that runs along `axis`, if only one does.
std::optional<size_t> row_dimension(const Operand& operand, size_t axis) {
  for (size_t i = 0; i < operand.layout.size(); ++i) {
    const auto& [dimension, divisor, modulus, multiple] = operand.layout[i];
    if ((operand.body ? dimension : operand.subscripts[dimension].axis) == axis)
      return divisor * multiple == 1 && modulus == 0 ? std::optional(i) : std::nullopt;
  }
  return std::nullopt;
}

bool is_flat(const DeviceLayer& layer) {
  const Match& match = layer.match;
  const auto is_same_length = [&](const Operand& operand) {
    return operand.role == Role::Scalar || operand.role == Role::Table ||
           (is_activation(layer, operand) && operand.shape.size() == 1 &&
            plain_axis(match, operand, 0));
  };
  return match.axes.size() == 1 && can_cut(match, 0) && block_along(match, 0) == 1 &&
         std::ranges::all_of(match.primitive->operands, is_same_length);
}

class StepLister {
 public:
  StepLister(std::span<const DeviceLayer> layers, const std::unordered_set<Buffer>& stored,
             const RunShape& shape)
      : layers_(layers), stored_(stored), shape_(shape) {}

  RunSteps list() && {
    for (const DeviceLayer& layer : layers_) row_axes_.push_back(find_rows(layer));
    for (int64_t band = 0; band < shape_.bands; ++band) {
      find_needs(band);
      for (size_t i = 0; i < layers_.size(); ++i) add_layer(layers_[i], row_axes_[i], band);
    }
    for (const DeviceLayer& layer : layers_)
      result_.repeated_macs -= macs_of(layer.match, extents_of(layer.match.axes));
    result_.repeated_macs = std::max<int64_t>(result_.repeated_macs, 0);
    return std::move(result_);
  }

 private:
  struct Held {
    Planes planes;
    const Memory* memory = nullptr;
    // For the band at hand.
    Rows rows;
    std::optional<size_t> block;
  };

  static int64_t macs_of(const Match& match, const Shape& tile) {
    return match.axes.size() > match.rank() ? element_count(tile) : 0;
  }

  static const Buffer& buffer_of(const DeviceLayer& layer, const Operand& operand) {
    return layer.homes.at(operand.symbol).start.buffer;
  }

  // Whether every tensor of the layer then has the planes that the others see in it.
  bool agrees(const DeviceLayer& layer,
              const std::function<std::optional<Planes>(const Operand&)>& planes_of) {
    std::unordered_map<Buffer, Held> seen = held_;
    for (const Operand& operand : activations_of(layer)) {
      const Home& home = layer.homes.at(operand.symbol);
      const std::optional<Planes> planes = planes_of(operand);
      if (!planes || home.start.offset != 0 || element_count(home.shape) != home.start.buffer->size)
        return false;
      const Held& held =
          seen.try_emplace(home.start.buffer, Held{*planes, operand.memory.get()}).first->second;
      if (held.planes != *planes || held.memory != operand.memory.get()) return false;
    }
    held_ = std::move(seen);
    return true;
  }

  // None for a layer that is whole, or has only one axis.
  std::optional<size_t> find_rows(const DeviceLayer& layer) {
    const Match& match = layer.match;
    if (shape_.bands == 1) {
      require(agrees(layer, [&](const Operand& operand) {
        return Planes{.row_size = buffer_of(layer, operand)->size};
      }));
      return std::nullopt;
    }
    if (is_flat(layer)) {
      std::optional<Planes> known;
      for (const Operand& operand : activations_of(layer)) {
        if (const auto held = held_.find(buffer_of(layer, operand)); held != held_.end())
          known = held->second.planes;
      }
      require(agrees(layer, [&](const Operand&) { return known; }));
      return std::nullopt;
    }
    const bool has_window =
        std::ranges::any_of(std::views::iota(size_t{0}, match.rank()),
                            [&](size_t axis) { return match.primitive->is_in_window(axis); });
    for (size_t axis = 0; axis < match.rank(); ++axis) {
      const auto planes_of = [&](const Operand& operand) -> std::optional<Planes> {
        const std::optional<size_t> dimension = row_dimension(operand, axis);
        if (!dimension) return std::nullopt;
        const Shape& shape = layer.homes.at(operand.symbol).shape;
        const auto row = shape.begin() + static_cast<int64_t>(*dimension);
        return Planes{element_count({shape.begin(), row}), *row,
                      element_count({row + 1, shape.end()})};
      };
      if (match.axes[axis].extent() > 1 && match.primitive->is_in_window(axis) == has_window &&
          can_cut(match, axis) && block_along(match, axis) == 1 && agrees(layer, planes_of))
        return axis;
    }
    require(false);
    return std::nullopt;
  }

  Rows share_of(const Held& held, int64_t band) const {
    require(held.planes.rows >= shape_.bands);
    // The first band is among the longest, since the constants load beside it.
    return {ceil_div(held.planes.rows * band, shape_.bands),
            ceil_div(held.planes.rows * (band + 1), shape_.bands)};
  }

  static std::vector<Range> box_of(const Match& match, std::optional<size_t> row_axis,
                                   const Rows& rows) {
    std::vector<Range> box;
    box.reserve(match.axes.size());
    for (const Var& axis : match.axes) box.push_back(Range::of(0, axis.extent()));
    if (row_axis) box[*row_axis] = Range::of(rows.first, rows.count());
    return box;
  }

  void find_needs(int64_t band) {
    for (auto& [buffer, held] : held_) {
      held.rows = stored_.contains(buffer) ? share_of(held, band) : Rows();
      held.block.reset();
    }
    for (size_t i = layers_.size(); i-- > 0;) {
      const DeviceLayer& layer = layers_[i];
      const std::optional<size_t> axis = row_axes_[i];
      const Rows made = held_.at(layer.result()).rows;
      require(made.end > made.first);
      const Tile tile(layer.match, box_of(layer.match, axis, made));
      for (const Operand& operand : activations_of(layer)) {
        Rows needed = made;
        if (axis) {
          const Range rows = tile.ranges(operand)[row_dimension(operand, *axis).value_or(0)];
          needed = {rows.first.constant(), (rows.first + rows.count).constant()};
        }
        held_.at(buffer_of(layer, operand)).rows.include(needed);
      }
    }
  }

  // The rows that a window along `axis` is given. The result then starts as early as those do.
  std::optional<Range> take_all_rows(const DeviceLayer& layer, size_t axis, Rows& made) const {
    std::optional<Range> taken;
    for (const Operand& operand : activations_of(layer)) {
      for (size_t i = 0; i < operand.subscripts.size(); ++i) {
        const Subscript& subscript = operand.subscripts[i];
        if (subscript.plain || subscript.axis != axis) continue;
        const Window& window = layer.match.operands.at(operand.symbol).windows[i];
        const Rows& rows = held_.at(buffer_of(layer, operand)).rows;
        made.first = std::min(made.first, (rows.first + window.padding) / window.stride);
        const int64_t padding = rows.first + window.padding - (made.first * window.stride);
        require(!taken &&
                (padding == 0 || (operand.padding && own_size(layer.match, -subscript.offset))));
        taken = Range::of(rows.first, rows.count());
      }
    }
    return taken;
  }

  size_t add_block(const Operand& operand, std::string name, int64_t size) {
    const int64_t bytes = size * byte_size(operand.symbol->dtype);
    require(bytes <= operand.memory->bytes);
    result_.blocks.push_back({.memory = operand.memory,
                              .name = std::move(name),
                              .bytes = bytes,
                              .first = result_.steps.size()});
    return result_.blocks.size() - 1;
  }

  static Block::Move move_of(const Buffer& buffer, const Held& held, const Rows& rows) {
    const auto [count, all_rows, row_size] = held.planes;
    return {{{buffer}, {count, all_rows, row_size}},
            {Range::of(0, count),
             {rows.first, rows.count(), held.rows.count(), held.rows.count(),
              rows.first - held.rows.first},
             Range::of(0, row_size)}};
  }

  RunStep::Use use_activation(const DeviceLayer& layer, const Operand& operand, int64_t element) {
    const Buffer& buffer = buffer_of(layer, operand);
    Held& held = held_.at(buffer);
    if (!held.block) {
      held.block = add_block(operand, buffer->name,
                             held.planes.count * held.rows.count() * held.planes.row_size);
      if (operand.role != Role::Result)
        result_.blocks.back().load = move_of(buffer, held, held.rows);
    }
    return {&operand, *held.block, element * byte_size(buffer->dtype)};
  }

  // Where the tile starts among the rows that are held, in which it must be one piece.
  int64_t start_of(const DeviceLayer& layer, const Operand& operand, const Tile& tile,
                   std::optional<size_t> row_axis) const {
    std::vector<Range> box = tile.ranges(operand);
    Shape shape = layer.homes.at(operand.symbol).shape;
    if (row_axis) {
      const size_t row = row_dimension(operand, *row_axis).value_or(0);
      const Rows& rows = held_.at(buffer_of(layer, operand)).rows;
      shape[row] = rows.count();
      box[row].first = box[row].first - rows.first;
    }
    int64_t start = 0;
    bool has_started = false;
    for (size_t i = 0; i < box.size(); ++i) {
      require(!has_started || box[i].most == shape[i]);
      has_started |= box[i].most > 1;
      start = (start * shape[i]) + box[i].first.constant();
    }
    return start;
  }

  RunStep::Use use_constant(const DeviceLayer& layer, const Operand& operand, const Tile& tile) {
    const std::vector<Range> box = tile.ranges(operand);
    Shape key, shape;
    for (const Range& range : box) {
      key.insert(key.end(), {range.first.constant(), range.most});
      shape.push_back(range.most);
    }
    const auto [entry, is_new] = constants_.try_emplace({&layer, &operand, key});
    if (is_new) {
      entry->second =
          add_block(operand, layer.result()->name + '.' + operand.name(), element_count(shape));
      if (operand.role != Role::Workspace)
        result_.blocks.back().load = {layer.homes.at(operand.symbol), box};
    }
    return {&operand, entry->second, 0};
  }

  void add_step(const DeviceLayer& layer, const Tile& tile,
                const std::function<int64_t(const Operand&)>& start) {
    const Match& match = layer.match;
    RunStep step{&match, tile.sizes()};
    require(result_.steps.size() < kMaxSteps && is_within_limits(match, step.sizes));
    for (const Operand& operand : match.primitive->operands) {
      if (!has_address(match, operand)) continue;
      const RunStep::Use use = is_activation(layer, operand)
                                   ? use_activation(layer, operand, start(operand))
                                   : use_constant(layer, operand, tile);
      require(use.offset % alignment_of(operand) == 0);
      Block& block = result_.blocks[use.block];
      block.last = result_.steps.size();
      block.alignment = std::max(block.alignment, alignment_of(operand));
      if (operand.row_stride)
        step.sizes.emplace_back(operand.row_stride, row_stride_in(tile, operand));
      step.uses.push_back(use);
    }
    result_.steps.push_back(std::move(step));
  }

  bool has_other_rows(const DeviceLayer& layer) const {
    auto operands = activations_of(layer);
    return std::ranges::any_of(operands, [&](const Operand& operand) {
      return held_.at(buffer_of(layer, operand)).rows != held_.at(layer.result()).rows;
    });
  }

  void add_flat_steps(const DeviceLayer& layer) {
    const Held& made = held_.at(layer.result());
    const int64_t parts = has_other_rows(layer) ? made.planes.count : 1;
    const int64_t length = made.planes.count / parts * made.rows.count() * made.planes.row_size;
    for (int64_t plane = 0; plane < parts; ++plane) {
      add_step(layer, Tile(layer.match, {Range::of(0, length)}), [&](const Operand& operand) {
        const Rows& rows = held_.at(buffer_of(layer, operand)).rows;
        return ((plane * rows.count()) + made.rows.first - rows.first) * made.planes.row_size;
      });
    }
  }

  // The axis of the result's planes, and how much of it a call takes.
  std::pair<size_t, int64_t> slab_of(const DeviceLayer& layer, std::optional<size_t> row_axis,
                                     bool is_by_plane) const {
    const Match& match = layer.match;
    const Operand& result = match.primitive->result();
    const Shape& stored = layer.homes.at(result.symbol).shape;
    const auto outermost = std::ranges::find_if(stored, [](int64_t extent) { return extent > 1; });
    const size_t axis =
        outermost == stored.end() ? 0 : result.layout[outermost - stored.begin()].axis;
    Shape tile = extents_of(match.axes);
    const int64_t whole = tile[axis];
    if (axis == row_axis || match.primitive->is_in_window(axis) || !can_cut(match, axis))
      return {axis, whole};
    const int64_t block = block_along(match, axis);
    const auto constant_bytes = [&] {
      int64_t bytes = 0;
      for (const Operand& operand : match.primitive->operands) {
        if (has_address(match, operand) && !is_activation(layer, operand))
          bytes += tile_bytes(match, operand, tile);
      }
      return bytes;
    };
    for (int64_t parts = 2;
         tile[axis] > block && (is_by_plane || constant_bytes() > shape_.slab_bytes); ++parts)
      tile[axis] = round_up(ceil_div(whole, parts), block);
    return {axis, tile[axis]};
  }

  // Stores `count` elements of the latest step's block from `first`, which are whole planes.
  void add_store(const DeviceLayer& layer, int64_t band, int64_t first = 0,
                 int64_t count = INT64_MAX) {
    if (!stored_.contains(layer.result())) return;
    const Held& made = held_.at(layer.result());
    Block::Move move = move_of(layer.result(), made, share_of(made, band));
    const int64_t unit = shape_.bands > 1 ? made.rows.count() * made.planes.row_size : 1;
    Range& part = shape_.bands > 1 ? move.box.front() : move.box.back();
    part.first = part.skipped = first / unit;
    part.count = part.most = std::min(count / unit, part.most - (first / unit));
    result_.blocks[made.block.value_or(0)].stores.push_back({move, result_.steps.size() - 1});
  }

  void add_slabs(const DeviceLayer& layer, std::optional<size_t> row_axis, int64_t band) {
    Rows& made = held_.at(layer.result()).rows;
    const std::optional<Range> taken =
        row_axis ? take_all_rows(layer, *row_axis, made) : std::nullopt;
    std::vector<Range> box = box_of(layer.match, row_axis, made);
    const auto [axis, length] = slab_of(layer, row_axis, !taken && has_other_rows(layer));
    const int64_t whole = layer.match.axes[axis].extent();
    // Nothing comes after the last store to hide it, so it is kept small.
    const bool stores_each_slab =
        length < whole && &layer == &layers_.back() && band == shape_.bands - 1;
    for (int64_t first = 0; first < whole; first += length) {
      if (length < whole) box[axis] = Range::of(first, std::min(length, whole - first));
      Tile tile(layer.match, box);
      if (row_axis && taken) tile.take_rows(*row_axis, *taken);
      add_step(layer, tile,
               [&](const Operand& operand) { return start_of(layer, operand, tile, row_axis); });
      Shape extents;
      for (const Range& range : box) extents.push_back(range.most);
      result_.repeated_macs += result_.steps.back().macs = macs_of(layer.match, extents);
      if (!stores_each_slab) continue;
      const Operand& result = layer.match.primitive->result();
      int64_t count = 1;
      for (const Range& range : tile.ranges(result)) count *= range.most;
      add_store(layer, band, start_of(layer, result, tile, row_axis), count);
    }
    if (!stores_each_slab) add_store(layer, band);
  }

  void add_layer(const DeviceLayer& layer, std::optional<size_t> row_axis, int64_t band) {
    if (shape_.bands > 1 && !row_axis) {
      add_flat_steps(layer);
      add_store(layer, band);
    } else {
      add_slabs(layer, row_axis, band);
    }
    std::erase_if(constants_, [&](const auto& entry) {
      return !shape_.keeps_constants || std::get<1>(entry.first)->role == Role::Workspace;
    });
  }

  std::span<const DeviceLayer> layers_;
  const std::unordered_set<Buffer>& stored_;
  RunShape shape_;
  std::vector<std::optional<size_t>> row_axes_;  // For each layer.
  std::unordered_map<Buffer, Held> held_;
  std::map<std::tuple<const DeviceLayer*, const Operand*, Shape>, size_t> constants_;
  RunSteps result_;
};

}  // namespace

bool can_join(const Match& match) {
  const Primitive& primitive = *match.primitive;
  for (size_t axis = 0; axis < match.axes.size(); ++axis) {
    if (primitive.fixed_extent(axis).value_or(match.axes[axis].extent()) !=
        match.axes[axis].extent())
      return false;
  }
  return match.rank() > 0 && match.outer.empty() &&
         primitive.accumulates != literal(DType::Bool, 1) &&
         std::ranges::all_of(primitive.operands, [&](const Operand& operand) {
           return operand.memory || !has_address(match, operand);
         });
}

std::optional<RunSteps> list_steps(std::span<const DeviceLayer> layers,
                                   const std::unordered_set<Buffer>& stored,
                                   const RunShape& shape) try {
  return StepLister(layers, stored, shape).list();
} catch (const Unsuited&) {
  return std::nullopt;
}

}  // namespace plait::accelerator
