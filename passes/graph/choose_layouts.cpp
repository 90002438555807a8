// Picks the axis of each intermediate that is contiguous in memory, which is the one that its
// kernel will most likely vectorize.
//
// A contraction with constant weights takes the weights' own axis, the output channels, since
// packing makes that contiguous for free. Everything else follows its largest operand, so one
// choice carries through a whole network with no transposing kernel.
#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "analysis/access.h"
#include "analysis/parts.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/placement.h"

namespace plait {
namespace {

// The longest of the tensor's axes among `vars`, and the last of those.
std::optional<size_t> longest_axis(const Tensor& tensor, const VarSet& vars) {
  std::optional<size_t> longest;
  for (size_t i = 0; i < tensor->axes.size(); ++i) {
    if (!contains(vars, tensor->axes[i])) continue;
    if (!longest || usual_length(tensor->dims[i]) >= usual_length(tensor->dims[*longest]))
      longest = i;
  }
  return longest;
}

std::optional<size_t> axis_of_weights(const Tensor& tensor) {
  const Expr reduction = find_reduction(tensor->body);
  if (!reduction || !is_contraction(reduction)) return std::nullopt;
  const Expr product = term_of(reduction).value;
  const auto weights = std::ranges::find_if(product->operands, is_constant);
  if (weights == product->operands.end()) return std::nullopt;
  // The phases of a transposed convolution are no run of weights.
  VarSet linear = (*weights)->vars;
  std::erase_if(linear, [&](const Var& var) {
    return std::ranges::any_of(indices_in(*weights),
                               [&](const Index& index) { return !index.stride(var); });
  });
  const std::optional<size_t> axis = longest_axis(tensor, linear);
  return axis ? axis : longest_axis(tensor, (*weights)->vars);
}

std::optional<size_t> axis_of_largest_operand(const Tensor& tensor, const Layouts& layouts) {
  Expr largest;
  for (const Expr& element : find_all(tensor->body, ExprKind::Read)) {
    if (element->tensor->kind == TensorKind::Constant) continue;
    if (!largest || usual_size(element->tensor) > usual_size(largest->tensor)) largest = element;
  }
  if (!largest) return std::nullopt;
  const auto layout = layouts.find(largest->tensor);
  if (layout == layouts.end()) return std::nullopt;
  const Index& contiguous = largest->indices[layout->second.innermost];
  VarSet fastest;
  for (const auto& [coefficient, atom] : contiguous.terms()) {
    if (std::abs(coefficient) == 1) insert_all(fastest, atom->vars);
  }
  return longest_axis(tensor, fastest.empty() ? contiguous.vars() : fastest);
}

// Parts interleaved in every row would all be live for as long as any is. Blocks that no part
// straddles make each part one range of bytes.
int64_t block_between_parts(const Tensor& tensor, size_t axis) {
  // Two cache lines keep a register tile at least two vectors wide.
  constexpr int64_t kMinBlockBytes = 2 * kAlignment;
  const std::vector<Part> parts = is_view(tensor) ? find_parts(tensor) : std::vector<Part>();
  int64_t block = tensor->shape[axis];
  for (const Part& part : parts) block = std::gcd(block, part.position[axis].range().min);
  const bool helps =
      block < tensor->shape[axis] && block * byte_size(tensor->dtype) % kMinBlockBytes == 0;
  return helps ? block : 0;
}

void space_operands(const Expr& contraction, Layouts& layouts) {
  for (const Expr& factor : term_of(contraction).value->operands) {
    const auto layout = layouts.find(factor->tensor);
    if (layout != layouts.end()) layout->second.has_spaced_runs = true;
  }
}

// A dot product takes its terms from neighbours, so a last axis that holds just those stays last.
void keep_terms_together(const Expr& reduction, Layouts& layouts) {
  const Expr product = term_of(reduction).value;
  const Var& terms = reduction->axes.back();
  if (terms.extent() != dot_terms(product, VectorDot::Halfwords)) return;
  for (const Expr& element : find_all(product, ExprKind::Read)) {
    if (!element->indices.empty() && element->indices.back() == terms)
      layouts.erase(element->tensor);
  }
}

// A transform passes its channels through, and either its operand or its result is planes.
void lay_out_transform(const Tensor& tensor, const Expr& transform, Layouts& layouts) {
  const Expr operand = transformed(transform);
  if (operand->tensor && operand->indices.size() > 2 && operand->indices[1] == transform->axes[0]) {
    layouts[operand->tensor].plane_axes = 2;
    layouts[operand->tensor].innermost = operand->indices.size() - 1;
    if (const auto axis = longest_axis(tensor, operand->indices.back().vars())) {
      layouts[tensor] = {*axis};
    }
  } else {
    layouts[tensor] = {.innermost = tensor->axes.size() - 1, .plane_axes = 2};
  }
}

}  // namespace

std::optional<size_t> preferred_axis(const Tensor& tensor, const Layouts& layouts) {
  if (const Expr reduction = find_reduction(tensor->body); reduction && is_transform(reduction))
    return longest_axis(tensor, transformed(reduction)->indices.back().vars());
  const std::optional<size_t> axis = axis_of_weights(tensor);
  return axis ? axis : axis_of_largest_operand(tensor, layouts);
}

Layouts choose_layouts(const Graph& graph) {
  const std::unordered_set<Tensor> row_major = row_major_tensors(graph);
  Layouts layouts;
  for (const Tensor& tensor : topological_order(graph)) {
    if (tensor->kind != TensorKind::Compute) continue;
    const Expr reduction = find_reduction(tensor->body);
    const bool transforms = reduction && is_transform(reduction);
    if (transforms) lay_out_transform(tensor, reduction, layouts);
    if (!transforms && axis_of_weights(tensor)) space_operands(reduction, layouts);
    if (reduction) keep_terms_together(reduction, layouts);
    if (row_major.contains(tensor)) layouts.erase(tensor);
    if (transforms || row_major.contains(tensor)) continue;
    if (const std::optional<size_t> axis = preferred_axis(tensor, layouts))
      layouts[tensor] = {*axis, block_between_parts(tensor, *axis)};
  }
  return layouts;
}

}  // namespace plait
