// Which primitive takes how much of the work around one tensor.
#pragma once

#include "offload/candidates.h"
#include "offload/match.h"
#include "offload/miss.h"

namespace plait::accelerator {

struct Choice {
  Candidate candidate;
  /// The candidate, over axes on which its subscripts are linear, and those in terms of its
  /// tensor's.
  Problem problem;
  Substitution to_tensor;
  Match match;
};

/// `candidates` start at `anchor`. It adds to `misses`.
std::optional<Choice> choose(const Accelerator& accelerator, const Tensor& anchor,
                             const std::vector<Candidate>& candidates,
                             const std::function<Expr(const Expr&)>& with_loads, Misses& misses);

}  // namespace plait::accelerator
