// The constant weights of a sum of products, as one filter for each different sum.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plait/ir/graph.h"

namespace plait {

class Filters {
 public:
  /// Filters are numbered in row-major order over `own`, and their weights over `summed`. None
  /// unless `weights` is a Read of a constant, at subscripts that are linear in those alone.
  static std::optional<Filters> of(const Expr& weights, const std::vector<Var>& own,
                                   const std::vector<Var>& summed);

  /// The same, numbered over `own_axes`.
  static std::optional<Filters> of(const Expr& weights, const std::vector<Var>& summed);

  size_t size() const { return starts_.size(); }
  /// Valid until the next call.
  const std::vector<double>& values(size_t filter);

 private:
  Array data_;
  std::vector<int64_t> starts_, offsets_;
  std::vector<double> values_;
};

/// The variables of `weights` that are not summed over.
VarSet own_axes(const Expr& weights, const std::vector<Var>& summed);

/// Whether weights that are not all zeros are whole numbers, or ones of `bits` times a power of
/// two, as a box or Sobel filter's are. A direct sum is then exact on whole inputs, and has to stay
/// so. A learned filter spans more than 12 bits, even if it was stored as bfloat16.
bool is_whole(std::span<const double> filter, int bits = 12);

}  // namespace plait
