// The expressions of a graph that a primitive might compute: an operator with more or less of the
// element-wise work after it.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "plait/ir/graph.h"

namespace plait::accelerator {

struct Candidate {
  /// It is `part` of the body of the last of these, each of which only the next one reads.
  std::vector<Tensor> chain;
  Expr part;
  /// `part` with the others inlined, over the same axes.
  Expr value;
};

class Candidates {
 public:
  explicit Candidates(const Graph& graph);

  /// Shortest first.
  std::vector<Candidate> starting_at(const Tensor& anchor) const;
  /// No later candidate includes these.
  void claim(const std::vector<Tensor>& chain) { claimed_.insert(chain.begin(), chain.end()); }
  bool is_claimed(const Tensor& tensor) const { return claimed_.contains(tensor); }

 private:
  Expr only_read_of(const Tensor& tensor) const;

  std::unordered_map<Tensor, std::vector<Tensor>> readers_;  // An output has a null one.
  std::unordered_set<Tensor> claimed_;
};

}  // namespace plait::accelerator
