// Reductions. Most keep their operand's dtype, and accumulate a half in Float32.
#pragma once

#include <optional>
#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

/// Negative axes count from the end. None means every axis, and an empty list means no axis.
using Axes = std::optional<std::vector<int64_t>>;

Tensor sum(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor prod(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The same, but the mean of no element is 0.
Tensor mean_or_zero(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// Of integers, exactly, and rounded toward zero.
Tensor truncated_mean(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The squared distances from the mean, over their count less `ddof`. Subtracting the square of the
/// mean instead would lose every digit if that is large.
Tensor var(const Tensor& x, const Axes& axes = {}, bool keepdims = false, double ddof = 0);
/// The p-th root of the sum of the magnitudes' p-th powers. Integers take only p = 1.
Tensor norm(const Tensor& x, int64_t p, const Axes& axes = {}, bool keepdims = false);
/// Without overflow.
Tensor log_sum_exp(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// Whether any element, or each, is not zero.
Tensor any(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor all(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// These refuse to reduce an empty axis.
Tensor min(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor max(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The same, but with no element they give the dtype's greatest and least value.
Tensor least(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor greatest(const Tensor& x, const Axes& axes = {}, bool keepdims = false);

/// The int64 position of the first extreme, or of the first NaN. With no axis, it is a position in
/// the flattened tensor.
Tensor argmin(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
Tensor argmax(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);

}  // namespace plait::ops
