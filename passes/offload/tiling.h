// How much of a matched problem one call takes.
#pragma once

#include "offload/match.h"

namespace plait::accelerator {

/// The primitive's fixed extents, or what fits its memories, or else the whole. Throws Miss if a
/// limit is exceeded.
Shape choose_tile(const Match& match);

/// Throws Miss unless zeros in the operands along `axis` add nothing to the reduction.
void require_neutral_zeros(const Match& match, size_t axis);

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
