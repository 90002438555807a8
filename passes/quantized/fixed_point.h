// A quantized result in integer arithmetic, within one step of its formula.
#pragma once

#include <optional>

#include "plait/passes/graph.h"
#include "quantized/linear_form.h"

namespace plait {

struct FixedPoint {
  Expr value;
  /// Set if TFLite has a formula for it, which is what accelerators offer.
  std::optional<Tag> tag;
};

/// `form`, which is quantized to `type`, as the body of a tensor over `axes`. None if its constants
/// are not finite, or too far apart for 64 bits.
std::optional<FixedPoint> to_fixed_point(const Linear& form, DType type,
                                         const std::vector<Var>& axes, const Evaluator& evaluate);

}  // namespace plait
