// Recurrent layers. The inputs' share of every step is one matrix product, before the loop.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

/// A GRU's gates are in the order update, reset, candidate. An LSTM's are input, output, forget,
/// candidate, and its states are the hidden one and the cell.
enum class Cell : uint8_t { Plain, Gru, Lstm };

/// An `elementwise` function, and its operands after the first.
struct Activation {
  std::string name;
  std::vector<double> parameters;
};

/// One pass over the sequence. Any tensor but the two matrices may be null, for zeros.
struct Direction {
  Tensor weights;     // (features, gates * units)
  Tensor recurrence;  // (units, gates * units)
  Tensor input_bias, state_bias;
  Tensor peepholes;             // (3 * units)
  std::vector<Tensor> initial;  // Each is (batch, units).
  /// Of the gates, the candidate and the cell, as far as the layer has those. If there are none,
  /// the gates' is sigmoid and the others are tanh.
  std::vector<Activation> activations;
  bool is_reversed = false;
};

struct RecurrentOptions {
  Cell cell = Cell::Lstm;
  /// Bounds on the size of each gate before its activation, and on an LSTM's cell.
  std::optional<double> gate_limit, cell_limit;
  /// Whether a GRU resets the state's product, rather than the state.
  bool resets_product = false;
  /// Whether an LSTM forgets as much as it admits.
  bool couples_gates = false;
  /// What the inputs and the states go through before a product, such as a quantization.
  std::function<Tensor(const Tensor&)> before_product;
};

/// `x` is (steps, batch, features). Gives every step's hidden state as (steps, directions, batch,
/// units), and then the last of each state as (directions, batch, units). With `lengths`, for each
/// of the batch, the later steps give zeros, and so does an empty sequence.
std::vector<Tensor> recurrent(const Tensor& x, const std::vector<Direction>& directions,
                              const Tensor& lengths, const RecurrentOptions& options);

struct Filtered {
  Tensor sums;    // (batch, units)
  Tensor memory;  // For the next step.
};

/// One step of the filters over time in an SVDF layer. `features`, of (batch, filters), become the
/// last entries of `memory`, of (batch, filters, entries). A unit adds up `rank` filters' products
/// with `weights`, of (filters, entries). Integers are summed in int32.
Filtered svdf_step(const Tensor& features, const Tensor& memory, const Tensor& weights,
                   int64_t rank);

}  // namespace plait::ops
