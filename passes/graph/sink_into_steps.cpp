// Computes each row of a Scan's operand in the step that uses it, where that takes less RAM.
//
//   gates[t, i] = sum(k: x[t, k] * w[k, i]);  scan (sliced gates) { .. row[i] .. }
//   =>  scan (sliced x) { gates[i] = sum(k: row[k] * w[k, i]);  .. gates[i] .. }
#include <algorithm>

#include "analysis/access.h"
#include "plait/ir/recurrence.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

constexpr int kMaxDepth = 24;

// What each step needs of a tensor: the elements at `position` along `axis`.
struct Row {
  Tensor tensor;
  size_t axis = 0;
  Index position;

  bool operator==(const Row&) const = default;
  std::vector<Var> axes() const {
    std::vector<Var> others = make_axes(tensor->dims);
    others.erase(others.begin() + static_cast<int64_t>(axis));
    return others;
  }
  std::vector<Index> at(const std::vector<Var>& others) const {
    std::vector<Index> indices = as_indices(others);
    indices.insert(indices.begin() + static_cast<int64_t>(axis), position);
    return indices;
  }
};

class Sinker {
 public:
  Sinker(const Tensor& scan, const std::unordered_map<Tensor, int>& readers)
      : node_(*scan), loop_(*scan->recurrence), step_("step", loop_.steps), readers_(readers) {}

  // Null if nothing gains.
  Tensor sink() && {
    std::unordered_map<Tensor, Tensor> replacements;
    const Graph before = loop_.step;
    for (size_t i = node_.operands.size(); i-- > 0;) {
      const Row row{node_.operands[i], 0, step_};
      if (loop_.roles[i] != Role::Sliced || least_bytes(row, 0) == bytes_of(row)) continue;
      replacements[before.inputs[i]] = in_step(row, 0);
      const auto position = static_cast<int64_t>(i);
      node_.operands.erase(node_.operands.begin() + position);
      loop_.roles.erase(loop_.roles.begin() + position);
      loop_.step.inputs.erase(loop_.step.inputs.begin() + position);
    }
    if (replacements.empty()) return nullptr;
    for (const Tensor& tensor : topological_order(before))
      replacements.try_emplace(tensor, with_producers(tensor, replacements));
    for (Output& output : loop_.step.outputs) output.tensor = replacements.at(output.tensor);
    node_.recurrence = std::make_shared<const Recurrence>(std::move(loop_));
    return make_tensor(std::move(node_));
  }

 private:
  int64_t bytes_of(const Row& row) const {
    return element_count(extents_of(row.axes())) * byte_size(row.tensor->dtype) * step_.extent();
  }

  // If the step's number alone picks one of the subscripts, and has no part in the others.
  std::optional<Row> row_of(const Expr& element) const {
    const auto moves = [&](const Index& index) { return index.depends_on(step_); };
    const auto found = std::ranges::find_if(element->indices, moves);
    if (element->kind != ExprKind::Read || std::ranges::count_if(element->indices, moves) != 1)
      return std::nullopt;
    const auto axis = static_cast<size_t>(found - element->indices.begin());
    const bool is_inside =
        found->range().min >= 0 && found->range().max < element->tensor->shape[axis];
    if (found->vars().size() > 1 || found->is_checked() || !is_inside) return std::nullopt;
    return Row{element->tensor, axis, *found};
  }

  static Expr body_of(const Row& row, const std::vector<Var>& axes) {
    return substitute(row.tensor->body, pair_up(row.tensor->axes, row.at(axes)));
  }

  static Expr without_axis(const Tensor& tensor, std::vector<Index> indices, size_t axis) {
    indices.erase(indices.begin() + static_cast<int64_t>(axis));
    return read(tensor, indices);
  }

  // What must be stored for all the steps, if those compute as much of `row` as suits.
  int64_t least_bytes(const Row& row, int depth) const {
    const auto readers = readers_.find(row.tensor);
    if (row.tensor->kind != TensorKind::Compute || depth == kMaxDepth ||
        readers == readers_.end() || readers->second > 1 || !row.tensor->sizes.empty())
      return bytes_of(row);
    std::vector<Row> sources;
    const Expr rest = rewrite(body_of(row, row.axes()), [&](const Expr& node) {
      const std::optional<Row> source = row_of(node);
      if (!source) return node;
      if (std::ranges::count(sources, *source) == 0) sources.push_back(*source);
      std::vector<Index> indices = node->indices;
      indices[source->axis] = 0;
      return read(node->tensor, indices);
    });
    if (depends_on(rest, step_)) return bytes_of(row);
    int64_t bytes = 0;
    for (const Row& source : sources)
      bytes += sources.size() > 2 ? bytes_of(source) : least_bytes(source, depth + 1);
    return std::min(bytes, bytes_of(row));
  }

  Tensor add_operand(const Tensor& operand, Role role, const Dims& dims) {
    node_.operands.push_back(operand);
    loop_.roles.push_back(role);
    const std::string name = "sunk" + std::to_string(added_++);
    return loop_.step.inputs.emplace_back(placeholder(name, operand->dtype, dims));
  }

  Tensor in_step(const Row& row, int depth) {
    for (const auto& [known, tensor] : rows_) {
      if (known == row) return tensor;
    }
    return rows_.emplace_back(row, make_row(row, depth)).second;
  }

  Tensor make_row(const Row& row, int depth) {
    const std::vector<Var> axes = row.axes();
    if (least_bytes(row, depth) == bytes_of(row)) {
      std::vector<Var> stacked = axes;
      stacked.insert(stacked.begin(), step_);
      return add_operand(
          compute(row.tensor->name, stacked, read(row.tensor, row.at(axes)), {"slice"}),
          Role::Sliced, lengths_of(axes));
    }
    TensorNode node = *row.tensor;
    node.axes = axes;
    node.body = rewrite(body_of(row, axes), [&](const Expr& element) {
      if (const std::optional<Row> source = row_of(element))
        return without_axis(in_step(*source, depth + 1), element->indices, source->axis);
      if (!element->tensor || !element->tensor->depends_on_input) return element;
      Tensor& whole = wholes_[element->tensor];
      if (!whole) whole = add_operand(element->tensor, Role::Whole, element->tensor->dims);
      return read(whole, element->indices);
    });
    return make_tensor(std::move(node));
  }

  TensorNode node_;
  Recurrence loop_;
  Var step_;
  const std::unordered_map<Tensor, int>& readers_;
  std::vector<std::pair<Row, Tensor>> rows_;
  std::unordered_map<Tensor, Tensor> wholes_;
  int added_ = 0;
};

}  // namespace

Graph sink_into_steps(const Graph& graph) {
  std::unordered_map<Tensor, int> readers = count_readers(graph);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor& original) {
    const bool may_sink =
        tensor->recurrence && tensor->sizes.empty() && tensor->recurrence->steps != 1;
    const Tensor sunk = may_sink ? Sinker(tensor, readers).sink() : nullptr;
    const int count = readers[original];
    readers[sunk ? sunk : tensor] = count;
    return sunk ? sunk : tensor;
  });
}

}  // namespace plait
