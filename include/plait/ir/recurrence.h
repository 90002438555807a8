// The loop of a Scan: a graph that runs once for each step, on what the step before it left.
//
//   scan sums: float32[5] = 4 steps (stacked zero, sliced x) {
//     input total: float32[]
//     input term: float32[]
//     next[] = total[] + term[]
//     output next
//   }
//
// `sums` is zero, then the four running totals of x.
#pragma once

#include <vector>

#include "plait/ir/graph.h"

namespace plait {

/// What a step sees of an operand.
enum class Role : uint8_t {
  Carried,  // The operand at first, and then the last step's output in the same position.
  Stacked,  // The same, and every value is kept.
  Sliced,   // The next of its rows.
  Whole,
};

constexpr bool is_carried(Role role) { return role <= Role::Stacked; }

struct Recurrence {
  Index steps = 1;
  /// One for each operand, and so for each of the step's inputs. Those that are carried come first.
  std::vector<Role> roles;
  /// The outputs after the carried ones are kept for every step.
  Graph step;
  /// If so, the first operand is one carried bool. A step that finds it false computes nothing: it
  /// passes on what it was carried, and its other outputs are zeros.
  bool is_conditional = false;

  size_t carried() const;
};

/// Where the values of one of a step's outputs are, among those of its dtype. A Scan holds all
/// those of its own dtype.
struct Slots {
  Index start, size, count;
  bool is_carried = false;

  /// The offset of the value that `step` is carried, and of the one that it makes.
  Index before(const Index& step) const {
    return ((count.is_constant() ? floor_mod(step, count) : step) * size) + start;
  }
  Index after(const Index& step) const { return before(is_carried ? step + 1 : step); }
};

/// One for each of the step's outputs.
std::vector<Slots> lay_out(const Recurrence& recurrence);
Index result_size(const Recurrence& recurrence, DType dtype);

/// Throws Error unless the Scan's operands, step and shape fit each other.
void check_scan(const TensorNode& scan);

}  // namespace plait
