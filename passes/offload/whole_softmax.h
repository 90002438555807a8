// A quantized softmax, which is several tensors, as one candidate.
#pragma once

#include "offload/candidates.h"

namespace plait::accelerator {

/// None unless `greatest` is the first step of a softmax that TFLite's int8 one can stand for.
std::optional<Candidate> whole_softmax(const Tensor& greatest, const ReaderLists& readers,
                                       const Evaluator& evaluate);

}  // namespace plait::accelerator
