// Chooses a nest's register tile from its access pattern, by estimating the cycles of each.
#pragma once

#include <string>
#include <vector>

#include <map>
#include "plait/passes/schedule.h"

namespace plait {

/// A factor of a reduction's term, or the whole term.
struct Operand {
  std::string stage;  // Empty if it is not one.
  Expr value;
};

/// The stages of form_stages, read back as one formula.
struct Pattern {
  std::vector<Var> axes, reduced;
  /// The first of `reduced`, if `reduction` is over one block and a float sum adds the blocks up.
  std::vector<Var> blocks;
  Address target;
  Expr epilogue;
  Expr reduction;  // May be null.
  Conditions gate, domain;
  std::vector<Operand> operands;
  Conditions conditions;  // Under which a term contributes.

  /// The axis of the reduction whose neighbouring `terms` one dot product takes, or null. The
  /// operands are then its narrow integers, and one is constant or laid out as packing would.
  Var grouped;
  int64_t terms = 1;

  explicit Pattern(const Stages& stages, VectorDot dot = VectorDot::None);
  /// The axes that `value` uses, without the variables of loops around the nest.
  std::vector<Var> axes_of(const Expr& value) const;
  VarSet gated_axes() const;
  bool is_free(const Var& axis) const;
  /// The usual one, if it is free.
  int64_t extent(const Var& axis) const;
  double points(const std::vector<Var>& axes) const;

 private:
  mutable std::map<Var, int64_t> usual_;
};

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
};

Tile choose_tile(const Pattern& pattern, const ScheduleOptions& options);

/// The one of `axes` along which `value` is cheapest to load, `lanes` at a time.
Var cheapest_axis(const Expr& value, const std::vector<Var>& axes, int64_t lanes);

/// The names of the axes' loops.
std::vector<std::string> names_of(const std::vector<Var>& axes);

}  // namespace plait
