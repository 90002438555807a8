#include "plait/ops/recurrent.h"

#include "plait/ops/nn.h"
#include "plait/ops/patterns.h"
#include "plait/ops/scan.h"
#include "support.h"

namespace plait::ops {
namespace {

constexpr const char* kOp = "recurrent";
using Tensors = std::vector<Tensor>;

struct CellKind {
  int64_t gates;
  size_t states;
  std::vector<Activation> activations;
};

CellKind kind_of(Cell cell) {
  if (cell == Cell::Plain) return {1, 1, {{"tanh"}}};
  if (cell == Cell::Gru) return {3, 1, {{"sigmoid"}, {"tanh"}}};
  return {4, 2, {{"sigmoid"}, {"tanh"}, {"tanh"}}};
}

Tensor limited(const Tensor& x, std::optional<double> limit) {
  return limit ? clip(x, -*limit, *limit) : x;
}

/// A direction that has been checked, and has its defaults filled in.
class Pass {
 public:
  Pass(Direction direction, const Tensor& x, int64_t units, const RecurrentOptions& options)
      : way_(std::move(direction)), options_(options), units_(units) {
    const CellKind kind = kind_of(options.cell);
    const int64_t width = kind.gates * units;
    const auto fit = [&](Tensor& operand, const char* what, const Dims& shape) {
      if (!operand) return;
      operand = widen(with_dims(kOp, what, operand, shape));
      check_same_dtype(kOp, x->dtype, operand->dtype);
    };
    fit(way_.weights, "weights", {x->dims[2], width});
    fit(way_.recurrence, "recurrent weights", {units, width});
    fit(way_.input_bias, "a bias", {width});
    fit(way_.state_bias, "a bias", {width});
    fit(way_.peepholes, "peepholes", {3 * units});
    way_.initial.resize(kind.states);
    for (Tensor& state : way_.initial) {
      if (!state) state = broadcast_to(like(x, 0), {x->dims[1], units});
      fit(state, "an initial state", {x->dims[1], units});
    }
    if (way_.activations.empty()) way_.activations = kind.activations;
    check_at_least(kOp, "activations:", std::ssize(way_.activations), std::ssize(kind.activations));
  }

  const Tensors& initial() const { return way_.initial; }

  /// From the order of time to that of the steps, or back.
  Tensor in_order(const Tensor& rows) const {
    return way_.is_reversed ? slice(rows, {Slice{.step = -1}}) : rows;
  }

  Tensor share_of(const Tensor& x) const {
    return plus(product(in_order(x), way_.weights), way_.input_bias);
  }

  /// The next states, from the input's share of the gates.
  Tensors step(const Tensor& share, const Tensors& states) const {
    if (options_.cell == Cell::Gru) return {gru(share, states[0])};
    const Tensor sums = plus(share + product(states[0], way_.recurrence), way_.state_bias);
    return options_.cell == Cell::Lstm ? lstm(split(sums, 4, 1), states[1])
                                       : Tensors{gate(0, sums)};
  }

 private:
  Tensor product(const Tensor& rows, const Tensor& matrix) const {
    return matmul(options_.before_product ? options_.before_product(rows) : rows, matrix);
  }

  Tensor activate(size_t which, const Tensor& x) const {
    const Activation& activation = way_.activations[which];
    Tensors operands{x};
    for (const double parameter : activation.parameters) operands.push_back(like(x, parameter));
    return elementwise(activation.name).on(operands);
  }

  Tensor gate(size_t which, const Tensor& sums) const {
    return activate(which, limited(sums, options_.gate_limit));
  }

  Tensor gru(const Tensor& share, const Tensor& hidden) const {
    const Slice gates{.stop = 2 * units_}, candidate{.start = 2 * units_};
    const auto part = [](const Tensor& x, const Slice& columns) {
      return x ? slice_along(x, -1, columns) : x;
    };
    const auto recur = [&](const Tensor& rows, const Slice& columns) {
      return plus(product(rows, part(way_.recurrence, columns)), part(way_.state_bias, columns));
    };
    const Tensor from_state = recur(hidden, options_.resets_product ? Slice{} : gates);
    const Tensors both = split(gate(0, part(share, gates) + part(from_state, gates)), 2, 1);
    const Tensor &update = both[0], &reset = both[1];
    const Tensor kept = options_.resets_product ? reset * part(from_state, candidate)
                                                : recur(reset * hidden, candidate);
    return ((like(update, 1) - update) * gate(1, part(share, candidate) + kept)) +
           (update * hidden);
  }

  Tensors lstm(const Tensors& sums, const Tensor& cell) const {
    const auto peeping = [&](size_t position, const Tensor& seen) {
      if (!way_.peepholes) return gate(0, sums[position]);
      return gate(0, sums[position] + (split(way_.peepholes, 3, 0)[position] * seen));
    };
    const Tensor admitted = peeping(0, cell);
    const Tensor retained = options_.couples_gates ? like(cell, 1) - admitted : peeping(2, cell);
    const Tensor next =
        limited((retained * cell) + (admitted * gate(1, sums[3])), options_.cell_limit);
    return {peeping(1, next) * activate(2, next), next};
  }

  Direction way_;
  const RecurrentOptions& options_;
  int64_t units_;
};

/// The directions share one loop, where each fills the other's waits. The states are in the order
/// of the passes. `is_valid` may be null.
Scanned run_passes(const std::vector<Pass>& passes, const Tensor& x, const Tensor& is_valid) {
  Tensors initial, sequences;
  for (const Pass& pass : passes) {
    initial = joined(initial, pass.initial());
    sequences.push_back(pass.share_of(x));
  }
  for (const Pass& pass : passes) {
    if (is_valid) sequences.push_back(pass.in_order(is_valid));
  }
  const auto step = [&](const Tensors& states, const Tensors& rows) {
    Step next;
    const size_t count = states.size() / passes.size();
    for (size_t d = 0; d < passes.size(); ++d) {
      const Tensors old = entries(states, d * count, states.size() - ((d + 1) * count));
      Tensors made = passes[d].step(rows[d], old);
      for (size_t i = 0; is_valid && i < count; ++i) {
        made[i] = where(rows[passes.size() + d], made[i], old[i]);
      }
      next.states = joined(next.states, made);
      next.outputs.push_back(made[0]);
    }
    return next;
  };
  return scan(x->dims[0], step, initial, sequences);
}

}  // namespace

Tensors recurrent(const Tensor& x, const std::vector<Direction>& directions, const Tensor& lengths,
                  const RecurrentOptions& options) {
  check_rank(kOp, "an input", x, 3);
  check_domain(kOp, x->dtype, Domain::Floats);
  check_at_least(kOp, "directions:", std::ssize(directions), 1);
  check_rank(kOp, "recurrent weights", directions[0].recurrence, 2);
  const Tensor wide = widen(x);
  std::vector<Pass> passes;
  passes.reserve(directions.size());
  for (const Direction& direction : directions) {
    passes.emplace_back(direction, wide, fixed(directions[0].recurrence->dims[0]), options);
  }
  Tensor ends, is_valid;
  if (lengths) {
    ends =
        expand_dims(as_type(with_dims(kOp, "lengths", lengths, {x->dims[1]}), DType::Int64), {1});
    is_valid = less(expand_dims(arange(Index(0), x->dims[0], 1, DType::Int64), {1, 2}), ends);
  }

  const Scanned scanned = run_passes(passes, wide, is_valid);
  const size_t states = passes[0].initial().size();
  std::vector<Tensors> parts(1 + states);
  for (size_t d = 0; d < passes.size(); ++d) {
    parts[0].push_back(passes[d].in_order(scanned.outputs[d]));
    for (size_t i = 0; i < states; ++i) parts[1 + i].push_back(scanned.states[(d * states) + i]);
  }
  Tensors results;
  for (const Tensors& each : parts) {
    Tensor result = stack(each, -3);
    if (lengths) {
      const Tensor is_kept = results.empty() ? expand_dims(is_valid, {1}) : greater(ends, 0);
      result = where(is_kept, result, like(result, 0));
    }
    results.push_back(as_type(result, x->dtype));
  }
  return results;
}

Filtered svdf_step(const Tensor& features, const Tensor& memory, const Tensor& weights,
                   int64_t rank) {
  const char* op = "svdf";
  check_rank(op, "features", features, 2);
  check_rank(op, "time weights", weights, 2);
  const int64_t batch = fixed_shape(features)[0], filters = fixed_shape(features)[1];
  const int64_t length = fixed_shape(weights)[1];
  check_at_least(op, "a memory of", length, 1);
  check_has_shape(op, "time weights", weights, {filters, length});
  check_has_shape(op, "a state", memory, {batch, filters, length});
  const Shape by_unit{part_size(op, filters, "filters", rank, "as the rank"), rank * length};

  const Tensor next =
      concatenate({slice_along(memory, -1, Slice{.start = 1}), expand_dims(features, {-1})}, -1);
  const DType type = is_float(memory->dtype) ? arithmetic_type(memory->dtype) : DType::Int32;
  const Tensor products = as_type(reshape(next, joined(Shape{batch}, by_unit)), type) *
                          as_type(reshape(weights, by_unit), type);
  return {sum(products, std::vector<int64_t>{-1}), next};
}

}  // namespace plait::ops
