// What the caches add to the cost of a register tile, for each of its operands.
#pragma once

#include <utility>

#include "schedule/tile.h"

namespace plait {

class CacheCosts {
 public:
  CacheCosts(const Pattern& pattern, const ScheduleOptions& options)
      : pattern_(pattern), options_(options) {}

  int64_t panel_bytes(const Expr& value, const Tile& tile) const;
  /// The lines that each step of a tile takes from the second-level cache, for an operand that no
  /// loop of the sum walks along, or that is too long to stay in the first.
  double lines_in_step(const Expr& value, const Tile& tile, int64_t vectors, int64_t rows) const;
  double cycles_waited_for(const Expr& value, const Tile& tile) const;
  /// What a staged operand is made for: each panel of weights, where those are too many to keep.
  double times_staged(const Expr& value, const Tile& tile) const;
  /// A staged operand is made for one tile at a time, and a dot product needs whole runs.
  Expr operand_to_band(const Tile& tile) const;
  /// For a result whose lanes are scattered over lines that all compete for a few sets.
  double store_penalty(const Var& lanes) const;
  double cache_penalty(const Expr& value, const Tile& tile) const;

 private:
  /// How many runs of `value` one tile reads that are far apart, and the bytes between them.
  std::pair<int64_t, int64_t> distant_runs(const Expr& value, const Tile& tile) const;
  /// Whether too many of the tile's rows of `value` fall in one set of the first-level cache.
  bool crowds_one_set(const Expr& value, const Tile& tile) const;
  /// Whether the rows of a tile, or else other tiles, read the same panel of `value`.
  bool is_shared(const Expr& value, const Tile& tile) const;

  const Pattern& pattern_;
  const ScheduleOptions& options_;
};

}  // namespace plait
