#include "fusion/planning.h"

#include <algorithm>
#include <numeric>

#include "analysis/access.h"
#include "fusion/cuts.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/streaming.h"

namespace plait {

Readers::Readers(const Graph& graph) : order_(topological_order(graph)), readers_(order_.size()) {
  for (const Output& output : graph.outputs) outputs_.insert(output.tensor);
  for (const Tensor& tensor : order_) {
    positions_.emplace(tensor, positions_.size());
    for (const Tensor& producer : tensor->producers) readers_[position(producer)].push_back(tensor);
  }
}

void Frontier::add_producers(const Tensor& tensor) {
  for (const Tensor& producer : tensor->producers) waiting_[readers_.position(producer)] = producer;
}

size_t Planning::innermost_of(const Tensor& tensor) const {
  const auto layout = layouts.find(tensor);
  return layout != layouts.end() ? layout->second.innermost : tensor->shape.size() - 1;
}

bool Planning::is_vector_axis(const Tensor& tensor, size_t axis) const {
  Expr largest = read(tensor, as_indices(tensor->axes));
  if (!is_tiled(tensor)) {
    for (const Expr& element : find_all(tensor->body, ExprKind::Read)) {
      if (usual_size(element->tensor) > usual_size(largest->tensor)) largest = element;
    }
  }
  return largest->indices[innermost_of(largest->tensor)].stride(tensor->axes[axis]) == 1;
}

bool Planning::may_join(std::span<const Tensor> tensors, const Tensor& producer) const {
  return can_be_chained(producer) && !readers.is_output(producer) &&
         std::ranges::all_of(readers.of(producer),
                             [&](const Tensor& reader) { return holds(tensors, reader); });
}

bool can_end_chain(const Tensor& tensor) {
  return tensor->kind == TensorKind::Compute && tensor->size() > 0 && !is_wide(tensor);
}

bool can_be_chained(const Tensor& tensor) {
  return can_end_chain(tensor) && (!is_view(tensor) || tensor->tag.op == kPack);
}

std::unordered_set<Tensor> tensors_in(const std::vector<Chain>& chains) {
  std::unordered_set<Tensor> tensors;
  for (const Chain& chain : chains) tensors.insert(chain.tensors.begin(), chain.tensors.end());
  return tensors;
}

double estimate_cycles(const Tensor& tensor, const Machine& machine) {
  const Expr sum = find_reduction(tensor->body);
  const int64_t steps = sum ? usual_points(sum->axes) : 0;
  const double vectors =
      static_cast<double>(usual_size(tensor)) / std::max(machine.vector_bytes / 4, 1);
  return vectors * (1 + (static_cast<double>(steps) / machine.costs.issue_width));
}

bool is_tiled(const Tensor& tensor) {
  const Expr sum = find_reduction(tensor->body);
  if (sum && block_sum_in(sum)) return true;
  if (!sum || !is_contraction(sum) || is_transform(sum)) return false;
  return std::ranges::none_of(term_of(sum).value->operands, [&](const Expr& factor) {
    return std::ranges::none_of(sum->vars,
                                [&](const Var& var) { return is_shared_along(factor, var); });
  });
}

std::optional<int64_t> even_length(const Tensor& tensor, const Cut& cut) {
  const Var& var = tensor->axes[cut.axis];
  int64_t length = cut.length;
  bool is_shared = false;
  visit(tensor->body, [&](const Expr& node) {
    // The rows of a transform's matrix.
    if (node->kind == ExprKind::Reduce && is_transform(node)) {
      for (const Expr& sum : find_all(node, ExprKind::Reduce))
        is_shared |= sum->operands[0]->operands[0]->indices[0] == var;
    }
    // A callback's ring holds any rows, so blocks need not end where its subscripts repeat.
    if (node->tensor && row_axis_of(node->tensor)) return;
    for (const Index& index : node->indices) {
      for_each_atom(index, [&](const AtomNode& atom) {
        // A mirrored edge wraps only once, far from most blocks.
        const bool is_periodic = atom.bound < var.extent() ||
                                 atom.left.range().max - atom.left.range().min >= 2 * atom.bound;
        if (!atom.is_checked && atom.bound > 0 && is_periodic && contains(atom.vars, var))
          length = std::min(std::lcm(length, atom.bound), var.extent());
      });
    }
  });
  return is_shared || length >= var.extent() ? std::nullopt : std::optional(length);
}

int64_t block_bytes(const Tensor& tensor, std::span<const Cuts> loops) {
  int64_t bytes = usual_bytes(tensor);
  for (const Cuts& cuts : loops) {
    const Cut& cut = cuts.at(tensor);
    bytes = bytes / usual_length(tensor->dims[cut.axis]) * cut.length;
  }
  return bytes;
}

}  // namespace plait
