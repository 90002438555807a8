// How a nest reads its operands, for the schedulers.
#pragma once

#include <map>
#include <string>
#include <vector>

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

inline bool uses(const Expr& value, const Var& axis) { return axis && depends_on(value, axis); }

/// Whether only the weights vary along `axis`, so that the other factor is one broadcast word.
bool is_weights_axis(const Pattern& pattern, const Var& axis, int64_t terms = 0);

/// Instructions to move one vector.
double access_cost(const Index& offset, const Var& axis, int64_t lanes);

/// The one of `axes` along which `value` is cheapest to load, `lanes` at a time.
Var cheapest_axis(const Expr& value, const std::vector<Var>& axes, int64_t lanes);

/// If `value` is a load that is far apart along `lanes_axis`, the one of `axes` that it lies along.
/// Squares of the two can then be transposed in registers. Otherwise null.
Var axis_of_squares(const Expr& value, const std::vector<Var>& axes, const Var& lanes_axis,
                    int64_t lanes);

/// The names of the axes' loops.
std::vector<std::string> names_of(const std::vector<Var>& axes);

}  // namespace plait
