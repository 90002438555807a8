// Matching by meaning: whether a primitive computes an expression, and on what.
#pragma once

#include <functional>

#include "offload/unify.h"
#include "offload/window.h"
#include "plait/ir/stmt.h"

namespace plait::accelerator {

/// `target = value` for every value of `axes`. Any other variable belongs to a loop around it.
struct Problem {
  std::vector<Var> axes;
  Index target;
  Expr value;
  /// Turns Reads into Loads. A buffer in the Arena is one whose producer can write any layout.
  std::function<Expr(const Expr&)> with_loads;
  /// Whether the result must end up at `target`, whatever order the primitive writes it in.
  bool is_output = false;
  /// For each axis of the tensor, those of `axes` that it was split into.
  std::vector<VarSet> parts;
};

/// A tensor whose element `axes` is `element`, which holds Loads.
struct View {
  std::vector<Var> axes;
  Expr element;
};

struct MatchedOperand {
  View view;                    // In the order of the primitive's subscripts.
  std::vector<Window> windows;  // One for each, which means nothing for a plain one.
};

/// Less is better.
struct Cost {
  int64_t copied = 0, calls = 0;
  /// Whether the first operand is the constant one. Layers that all keep their activations first
  /// agree on a layout.
  bool is_swapped = false;
  auto operator<=>(const Cost&) const = default;
};

struct Match {
  const Primitive* primitive = nullptr;
  std::shared_ptr<const Reading> reading;
  /// One for each of the primitive's axes, over the whole problem, and how much of it one call
  /// takes.
  std::vector<Var> axes;
  Shape tile;
  /// The problem's axes that the primitive has no room for. The calls loop over them.
  std::vector<Var> outer;
  Substitution to_axes;          // The problem's other variables, in terms of `axes`.
  std::vector<Index> from_vars;  // The inverse.
  std::unordered_map<Tensor, MatchedOperand> operands;  // By symbol.
  Substitution sizes;
  /// Whether the primitive is asked for nothing but its reduction, which can then be cut.
  bool is_bare = false;
  /// Whether each call takes a tile of its own size, in turn: through a scratchpad, or where it is.
  bool is_pipelined = false;
  /// Whether the calls can leave the result in the order of the problem's target.
  bool writes_target = false;
  /// Bytes that are copied, and those that are in another order, which a neighbour may absorb.
  int64_t copied_operands = 0, copied_result = 0, rearranged = 0;

  size_t rank() const { return primitive->result().shape.size(); }
  int64_t repeats() const { return element_count(extents_of(outer)); }
  Cost cost() const;
  /// `formula` with the scalars' values in it, and those of `values`.
  Expr evaluate(const Expr& formula, const Substitution& values) const;
};

/// Throws Miss.
Match match(const Primitive& primitive, const Problem& problem);

}  // namespace plait::accelerator
