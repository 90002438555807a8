// For a given shape of tile: what each tile covers, and where its operands are in a scratchpad.
#pragma once

#include "offload/match.h"

namespace plait::accelerator {

/// How many rows one position of a window spans.
int64_t reach_of(const Match& match, const Subscript& subscript, const Window& window);

/// The size that `formula` is, if nothing else depends on it, so that each tile can have its own.
Var own_size(const Match& match, const Expr& formula);

/// Whether a call is given its address: in main memory, or in one of the accelerator's.
bool has_address(const Match& match, const Operand& operand);

/// The primitive's axis that a dimension of an operand is, unless it is a window or has none.
std::optional<size_t> plain_axis(const Match& match, const Operand& operand, size_t dimension);

/// What a tile's length along `axis` must be a multiple of, so that it is whole blocks of each
/// layout.
int64_t block_along(const Match& match, size_t axis);
bool can_cut(const Match& match, size_t axis);

/// Of an operand's largest tile, as it is stored.
Shape tile_shape(const Match& match, const Operand& operand, const Shape& tile);
int64_t tile_bytes(const Match& match, const Operand& operand, const Shape& tile);

/// The part of a problem at one position along each axis.
class Tile {
 public:
  struct Range {
    Index first, count;  // In the whole operand.
    Index pitch;         // The extent that it has in the scratchpad.
    int64_t most = 1;    // Of `pitch`, over all tiles.
    Index skipped;       // How far into that extent it starts.

    static Range of(int64_t first, int64_t count) { return {first, count, count, count}; }
  };

  Tile(const Match& match, const Shape& shape, const std::vector<Index>& position);
  Tile(const Match& match, std::vector<Range> axes) : match_(match), axes_(std::move(axes)) {}

  /// Gives the window along `axis` these rows, which hold all that the tile needs.
  void take_rows(size_t axis, const Range& rows) { rows_.emplace(axis, rows); }

  /// One for each stored dimension of an operand or of the result.
  std::vector<Range> ranges(const Operand& operand) const;
  Substitution sizes() const;

 private:
  Range range_of_window(const Subscript& subscript, const Window& window) const;
  Range range_of(const Operand& operand, size_t dimension) const;

  const Match& match_;
  std::vector<Range> axes_;
  std::optional<std::pair<size_t, Range>> rows_;
};

/// The loops of a scratchpad's tiles: the outer axes, then one for each of the primitive's.
Shape count_tiles(const Match& match, const Shape& tile);

bool moves_with(const Match& match, const Operand& operand, size_t loop);
/// For how many steps of those loops an operand's tile stays the same.
int64_t period_of(const Match& match, const Operand& operand, const Shape& counts);

inline int64_t alignment_of(const Operand& operand) {
  return std::max<int64_t>(operand.alignment, byte_size(operand.symbol->dtype));
}

/// An operand in main memory whose tiles could not be passed where they are, or null.
const Operand* find_scattered(const Match& match, const Shape& tile);

/// Where an operand's buffers are in its memory.
struct Slots {
  int64_t first = 0, bytes = 0, count = 1;
  /// Whether one buffer takes each tile in turn, so that no transfer of it can run beside a call.
  bool is_reused = false;
};

struct SlotPlan {
  std::unordered_map<Tensor, Slots> slots;  // By symbol.
  bool stalls = false;                      // Whether any buffer is reused.
  /// A memory that is too small even so, and the bytes that it would need.
  const Memory* overfull = nullptr;
  int64_t needed = 0;
};

/// A tile that changes gets two buffers. Where there is no room, the largest get one.
SlotPlan assign_slots(const Match& match, const Shape& tile);

}  // namespace plait::accelerator
