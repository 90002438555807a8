// The expressions of a graph that a primitive might compute: an operator with more or less of the
// element-wise work after it.
#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "plait/passes/accelerator.h"
#include "plait/passes/graph.h"

namespace plait::accelerator {

struct Candidate {
  /// It is `part` of the body of the last of these, each of which only the next one reads.
  std::vector<Tensor> chain;
  Expr part;
  /// `part` with the others inlined, over the same axes.
  Expr value;
  std::vector<std::string> ops;  // Those that it computes.
  bool is_output = false;
  Expr addend;      // If it is set, `part` is `value` plus this, which is left to the CPU.
  Expr stands_for;  // If it is set, `value` only names this.
};

/// An output has a null one.
using ReaderLists = std::unordered_map<Tensor, std::vector<Tensor>>;

class Candidates {
 public:
  /// With `folds_scales`, a scale after a sum may also be taken as part of its weights.
  Candidates(const Graph& graph, const Accelerator& accelerator, const Evaluator& evaluate,
             bool folds_scales);

  /// The least preferred first, which is the shortest.
  std::vector<Candidate> starting_at(const Tensor& anchor) const;
  /// No later candidate includes these.
  void claim(const std::vector<Tensor>& chain) { claimed_.insert(chain.begin(), chain.end()); }
  bool is_claimed(const Tensor& tensor) const { return claimed_.contains(tensor); }

 private:
  Expr only_read_of(const Tensor& tensor) const;
  Tensor with_term_inlined(const Tensor& anchor) const;
  std::vector<Candidate> extend(const Tensor& anchor, const Tensor& start) const;

  const Evaluator& evaluate_;
  bool folds_scales_;
  std::set<Op> term_ops_;  // In any primitive's reduction.
  ReaderLists readers_;
  std::unordered_set<Tensor> claimed_;
};

}  // namespace plait::accelerator
