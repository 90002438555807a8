// Random values. Each is a hash of the seed, the number of the run, its stream and its position, so
// it needs no state, and is the same on any number of threads.
#pragma once

#include "plait/ir/graph.h"

namespace plait::ops {

struct RandomStream {
  /// Tensors of different streams are independent.
  int64_t number = 0;
  /// If not, its sequence is the same whatever the options' seed is.
  bool follows_seed = true;
};

/// In [low, high), in 2^24 steps.
Tensor random_uniform(const Dims& dims, DType dtype, double low, double high, RandomStream stream);
Tensor random_normal(const Dims& dims, DType dtype, double mean, double deviation,
                     RandomStream stream);
/// int64 of shape (rows, count): columns, each as likely as the softmax of its row says.
Tensor random_choices(const Tensor& logits, const Index& count, RandomStream stream);

}  // namespace plait::ops
