#pragma once

#include <unordered_map>

#include "offload/match.h"

namespace plait::accelerator {

/// Gives each tensor that a call may use a buffer, which stands for it until it has been placed.
class GraphBuffers {
 public:
  /// A constant that no tensor had gets one.
  Tensor tensor_in(const Buffer& buffer);

  Expr with_loads(const Expr& value);
  Expr with_reads(const Expr& value);

  /// The buffer of a new tensor, whose element holds Reads.
  Buffer materialize(const std::string& name, const View& view);

 private:
  Buffer buffer_of(const Tensor& tensor);

  std::unordered_map<Tensor, Buffer> buffers_;
  std::unordered_map<Buffer, Tensor> tensors_;
};

}  // namespace plait::accelerator
