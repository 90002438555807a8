// What a layer can be rewritten as, for primitives that do not take it as it is.
#pragma once

#include "offload/candidates.h"
#include "plait/passes/graph.h"

namespace plait::accelerator {

/// sum((x - z) * w) + b  =>  sum(x * w) + (b - z * sum(w)). Empty if there is no zero point.
std::vector<Candidate> without_zero_point(std::vector<Candidate> candidates,
                                          const Evaluator& evaluate);

/// sum(x * w)  =>  sum(x * int8(w + z)) - z * sum(x), for weights that do not fit an int8 as they
/// are. The CPU then has the second sum and the epilogue. Empty if that would save it nothing.
std::vector<Candidate> with_byte_weights(std::vector<Candidate> candidates);

/// sum(k: i + k >= 1 ? x[i + k - 1] : z)  =>  p[i] = i >= 1 ? x[i - 1] : z;  sum(k: p[i + k]).
/// Empty unless integers are padded, as they are with a zero point that was folded.
std::vector<Candidate> with_stored_padding(std::vector<Candidate> candidates);

/// sum(x[i + k] * w[k])  =>  columns[i, k] = x[i + k];  sum(columns[i, k] * w[k]). Empty if there
/// is no window, or too little use for each copy.
std::vector<Candidate> unfolded(std::vector<Candidate> candidates);

/// The body of a quantized sum, product or mean is fitted to its numbers. This is the general
/// formula that its tag keeps, if that is within a step of the body for every input. Otherwise
/// null.
Expr general_formula(const Tensor& tensor, const Evaluator& evaluate);

/// A number that no arithmetic folds, so that a primitive's formula still finds it.
Expr kept_number(const char* name, const std::vector<int64_t>& values, const Index& at = 0);

}  // namespace plait::accelerator
