// For a given shape of tile: what each tile covers, and where its operands are in a scratchpad.
#pragma once

#include "offload/match.h"

namespace plait::accelerator {

/// How many rows one position of a window spans.
int64_t reach_of(const Match& match, const Subscript& subscript, const Window& window);

/// The size that `formula` is, if nothing else depends on it, so that each tile can have its own.
Var own_size(const Match& match, const Expr& formula);

int64_t tile_bytes(const Match& match, const Operand& operand, const Shape& tile);

/// The part of a scratchpad primitive's problem at one position along each axis.
class Tile {
 public:
  Tile(const Match& match, const Shape& shape, const std::vector<Index>& position);

  struct Range {
    Index first, count;  // In the whole operand.
    Index pitch;         // The extent that it has in the scratchpad.
    int64_t most = 1;    // Of `pitch`, over all tiles.
    Index skipped;       // How far into that extent it starts.
  };
  /// One for each dimension of an operand or of the result.
  std::vector<Range> ranges(const Operand& operand) const;
  Substitution sizes() const;

 private:
  Range range_of_window(const Subscript& subscript, const Window& window) const;

  const Match& match_;
  std::vector<Range> axes_;
};

/// The loops of a scratchpad's tiles: the outer axes, then one for each of the primitive's.
Shape count_tiles(const Match& match, const Shape& tile);

/// For how many steps of those loops an operand's tile stays the same.
int64_t period_of(const Match& match, const Operand& operand, const Shape& counts);

/// Where an operand's buffers are in its memory.
struct Slots {
  int64_t first = 0, bytes = 0, count = 1;
};
/// By symbol. None if a memory is too small.
std::optional<std::unordered_map<Tensor, Slots>> assign_slots(const Match& match,
                                                              const Shape& tile);

}  // namespace plait::accelerator
