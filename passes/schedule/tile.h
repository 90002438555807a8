// Chooses a nest's register tile from its access pattern, by estimating the cycles of each.
#pragma once

#include <string>
#include <vector>

#include "schedule/pattern.h"

namespace plait {

/// `rows` by `vectors` registers of `lanes` each. Either axis may be null.
struct Tile {
  Var vector_axis;  // One of the reduction's, if the lanes are summed at the end.
  Var row_axis;
  int64_t lanes = 1;
  int64_t vectors = 1;
  int64_t rows = 1;
  /// Where lanes are summed, each row may have several sums along this axis, which share its loads.
  Var column_axis;
  int64_t columns = 1;
  /// The operands that are worked out, or gathered, into scratch ahead of the reduction.
  std::vector<Operand> staged;
  /// If set, an operand whose panel is too long for the cache. A band of tiles then takes it one
  /// run of the sum at a time.
  Expr banded;
  double cycles = 0;  // For the whole nest.

  bool sums_lanes(const Pattern& pattern) const { return contains(pattern.reduced, vector_axis); }
};

Tile choose_tile(const Pattern& pattern, const ScheduleOptions& options);

}  // namespace plait
