// Follows float tensors back to the integers that they were made from.
//
//   d[i] = float32(q[i]) * s;  t = sum(k: d[k]);  y = t / 9
//   =>  y is float32(n) * s / 9, for a new tensor n = sum(k: int32(q[k]))
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "plait/ir/graph.h"

namespace plait {

class Dequantized {
 public:
  /// `expr` with its element-wise producers inlined, and with integer twins in place of sums,
  /// maxima and softmaxes of dequantized values. Null if that is too much. `ops` gets their names.
  Expr open(const Expr& expr, std::vector<std::string>& ops);

 private:
  struct Walk;
  Expr open(const Expr& expr, Walk& walk);
  Expr open(const Expr& expr);
  /// The same values from integer tensors, or else `tensor`.
  Tensor twin_of(const Tensor& tensor);
  Expr reduce_integers(const Tensor& tensor);
  Expr softmax_of_bytes(const Tensor& tensor);

  std::unordered_map<Tensor, Tensor> twins_;
  int nesting_ = 0;
};

}  // namespace plait
