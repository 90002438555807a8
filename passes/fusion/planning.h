// What the parts of the fusion planner share.
#pragma once

#include <map>
#include <ranges>
#include <span>
#include <unordered_set>

#include "plait/passes/fusion.h"

namespace plait {

class Readers {
 public:
  explicit Readers(const Graph& graph);

  const std::vector<Tensor>& order() const { return order_; }
  size_t position(const Tensor& tensor) const { return positions_.at(tensor); }
  const std::vector<Tensor>& of(const Tensor& tensor) const { return readers_[position(tensor)]; }
  bool is_output(const Tensor& tensor) const { return outputs_.contains(tensor); }

 private:
  std::vector<Tensor> order_;
  std::unordered_map<Tensor, size_t> positions_;
  std::vector<std::vector<Tensor>> readers_;
  std::unordered_set<Tensor> outputs_;
};

/// The producers of a growing chain. The latest is next, since by then each of its readers has had
/// its turn.
class Frontier {
 public:
  explicit Frontier(const Readers& readers) : readers_(readers) {}

  void add_producers(const Tensor& tensor);
  Tensor take_next() { return waiting_.extract(waiting_.begin()).mapped(); }
  bool is_empty() const { return waiting_.empty(); }
  auto tensors() const { return std::views::values(waiting_); }

 private:
  const Readers& readers_;
  std::map<size_t, Tensor, std::greater<>> waiting_;
};

struct Planning {
  Readers readers;
  const Layouts& layouts;
  const FusionOptions& options;
  const Machine& machine = options.machine;
  Goal goal = options.goal;
  bool is_fed = false;  // Whether an input comes by rows.

  size_t innermost_of(const Tensor& tensor) const;
  /// Whether the kernel's vectors will most likely lie along that axis.
  bool is_vector_axis(const Tensor& tensor, size_t axis) const;
  /// Whether `producer` is computed, and only `tensors` need it.
  bool may_join(std::span<const Tensor> tensors, const Tensor& producer) const;
};

/// Following each operand of a concatenation of thousands would take quadratic time.
inline bool is_wide(const Tensor& tensor) { return tensor->producers.size() > 64; }

/// A view can only be last, and then copies what it could have had written in place.
bool can_end_chain(const Tensor& tensor);
bool can_be_chained(const Tensor& tensor);
std::unordered_set<Tensor> tensors_in(const std::vector<Chain>& chains);

/// Throws Error, naming a tensor, unless `chain` computes its last one.
void check_chain(const Chain& chain, const Readers& readers);

/// Roughly, for the whole tensor.
double estimate_cycles(const Tensor& tensor, const Machine& machine);

/// Whether it is a sum of products that shares each operand among several results.
bool is_tiled(const Tensor& tensor);

/// The least multiple of the cut's length in whose blocks the tensor's divisions come out even.
/// None if the axis is one whose points share their work, or that would be the whole axis.
std::optional<int64_t> even_length(const Tensor& tensor, const Cut& cut);

/// What one step of all the `loops` around it makes of `tensor`.
int64_t block_bytes(const Tensor& tensor, std::span<const Cuts> loops);

/// Chains of some of `tensors`, whose loops do not slide, inside the loops `around` them all.
std::vector<Chain> plan_blocks(const Planning& planning, std::span<const Tensor> tensors,
                               std::span<const Cuts> around = {});

}  // namespace plait
