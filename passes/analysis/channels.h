// Which channels of an integer tensor hold one value, whatever the inputs are?
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "plait/ir/graph.h"

namespace plait {

/// Constant propagation along the last axis of each computed tensor. A zero weight, and padding
/// that equals the value beside it, make a term constant although it reads something that varies.
class ConstantChannels {
 public:
  explicit ConstantChannels(const Graph& graph);

  /// Whether `tensor` is an integer Compute that is small enough to go through.
  static bool can_follow(const Tensor& tensor);

  /// The values of some variables. Any other may be anything.
  using Point = std::vector<std::pair<Var, int64_t>>;

  /// The value of `expr` at `point`, if it is an integer that nothing else can change.
  std::optional<Scalar> value_of(const Expr& expr, Point& point) const;

  /// Likewise the sum of `term` over `axes`.
  std::optional<Scalar> sum_of(const Expr& term, std::span<const Var> axes, Point& point) const;

 private:
  std::optional<Scalar> value_of_read(const Expr& element, const Point& point) const;
  std::optional<Scalar> value_of_apply(const Expr& expr, Point& point) const;

  std::unordered_map<Tensor, std::vector<std::optional<Scalar>>> channels_;
};

}  // namespace plait
