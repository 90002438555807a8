#pragma once

#include <span>
#include <vector>

#include "plait/ir/program.h"

namespace plait {

/// The sizes of one run of a program: first those that its inputs give, then those that it
/// computes.
class RunSizes {
 public:
  /// `shapes` has one for each of `inputs`. Throws Error if one does not fit its port, or if two
  /// disagree about a size, and BoundError for a size past its bound.
  RunSizes(const SizeTable& table, std::span<const Port> inputs, std::span<const Shape> shapes);

  /// What a run is given as its last input.
  int64_t* data() { return values_.data(); }
  void set_draw_number(int64_t number);

  /// Whether `dims` has only sizes whose values are known by now.
  bool knows(const Dims& dims) const;
  /// Any size that is not yet known counts as its bound.
  Shape shape_of(const Dims& dims) const;

  /// After a run has failed, throws Error if its sizes are why.
  void blame() const;
  /// Readies them for another run on the same inputs.
  void forget_computed();

 private:
  bool knows(const Index& index) const;
  int64_t value_of(const Index& index) const;

  const SizeTable* table_;
  std::vector<int64_t> values_;
};

}  // namespace plait
