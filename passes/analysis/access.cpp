#include "analysis/access.h"

#include <algorithm>

#include "plait/ir/rewrite.h"
#include "plait/ir/stmt.h"

namespace plait {
namespace {

bool is_static(const Expr& node) { return std::ranges::none_of(node->indices, &Index::is_checked); }

}  // namespace

bool is_view(const Expr& body) {
  bool only_picks = true;
  visit(body, [&](const Expr& node) {
    const ExprKind kind = node->kind;
    only_picks &= is_static(node) &&
                  (kind == ExprKind::Read || kind == ExprKind::If || kind == ExprKind::Literal);
  });
  return only_picks;
}

bool is_injective(const Index& index) {
  if (!index.is_affine()) return false;
  std::vector<Term> digits(index.terms().begin(), index.terms().end());
  std::ranges::sort(digits, {}, [](const Term& term) { return std::abs(term.coefficient); });
  int64_t reach = 0;
  for (const auto& [coefficient, atom] : digits) {
    if (std::abs(coefficient) <= reach) return false;
    reach += std::abs(coefficient) * atom->range.max;
  }
  return true;
}

int count_nonlinear(const Index& index) {
  int count = 0;
  for_each_atom(index, [&](const AtomNode& atom) {
    count += atom.kind != AtomKind::Var && (atom.is_checked || !atom.vars.empty()) ? 1 : 0;
  });
  return count;
}

int64_t usual_length(const Index& length) {
  return length.is_constant() ? length.constant()
                              : std::max<int64_t>(as_usual(length).constant(), 1);
}

int64_t usual_extent(const Var& axis) { return usual_length(axis.length()); }

int64_t usual_extent(const Var& axis, const Conditions& domain) {
  int64_t extent = usual_extent(axis);
  for (const Index& condition : domain) {
    const int64_t stride = condition.stride(axis).value_or(0);
    if (stride < 0)
      extent = std::min(extent, floor_div(as_usual(condition).range().max, -stride) + 1);
  }
  return std::max<int64_t>(extent, 1);
}

int64_t usual_points(std::span<const Var> axes) {
  Shape extents;
  for (const Var& axis : axes) extents.push_back(usual_extent(axis));
  return element_count(extents);
}

int64_t usual_size(const Tensor& tensor) {
  int64_t size = 1;
  for (const Index& length : tensor->dims) size *= usual_length(length);
  return size;
}

bool is_constant(const Expr& expr) {
  bool constant =
      !expr->has_reduce && expr->sizes.empty() && std::ranges::none_of(expr->vars, &Var::is_free);
  if (!constant) return false;
  visit(expr, [&](const Expr& node) {
    constant &= is_static(node) && (!node->tensor || node->tensor->kind == TensorKind::Constant) &&
                (!node->buffer || node->buffer->space == Space::Constant);
  });
  return constant;
}

bool is_branch(const Expr& body) {
  return body->kind == ExprKind::If && body->indices.size() == 1 && !is_static(body) &&
         body->operands[0]->has_reduce && body->operands[1]->has_reduce;
}

bool is_fallback(const Conditions& conditions) {
  return std::ranges::any_of(conditions, [](const Index& condition) {
    const Index flag = -condition;
    return flag.is_checked() && flag.constant() == 0 && flag.range().min == 0 &&
           flag.range().max == 1;
  });
}

Expr find_reduction(const Expr& expr) {
  if (!expr->has_reduce) return {};
  if (expr->kind == ExprKind::Reduce) return expr;
  return find_reduction(*std::ranges::find_if(
      expr->operands, [](const Expr& operand) { return operand->has_reduce; }));
}

GuardedTerm term_of(Op reducer, const Expr& operand) {
  const Expr identity = literal(identity_of(reducer, operand->dtype));
  if (operand->kind == ExprKind::If && operand->operands[1] == identity) {
    return {operand->indices, operand->operands[0]};
  }
  return {{}, operand};
}

bool is_contraction(const Expr& reduction) {
  return reduction->op == Op::Add && is_apply(term_of(reduction).value, Op::Mul);
}

Expr block_sum_in(const Expr& reduction) {
  const Expr inner = find_reduction(reduction->operands[0]);
  return inner && is_float(reduction->dtype) && !is_float(inner->dtype) ? inner : Expr();
}

bool is_transform(const Expr& reduction) {
  return reduction->operands[0]->has_reduce && !block_sum_in(reduction);
}

bool is_shared_along(const Expr& factor, const Var& var) {
  constexpr int64_t kMinSharers = 8;
  bool has_group = false;
  bool has_phase = false;
  for (const Index& index : indices_in(factor)) {
    for (const auto& [coefficient, atom] : index.terms()) {
      if (!contains(atom->vars, var)) continue;
      const bool is_group = atom->kind == AtomKind::Div && atom->bound >= kMinSharers;
      const bool is_phase = atom->kind == AtomKind::Mod && var.extent() >= 2 * atom->bound;
      if (!(is_group || is_phase) || atom->left != var) return false;
      (is_group ? has_group : has_phase) = true;
    }
  }
  return !has_group || !has_phase;
}

bool is_depthwise(const Expr& input, const Expr& weights) {
  return std::ranges::none_of(weights->vars,
                              [&](const Var& var) { return is_shared_along(input, var); });
}

int64_t dot_terms(const Expr& product, VectorDot dot) {
  const auto is_cast = [](const Expr& factor) { return factor->kind == ExprKind::Cast; };
  if (product->dtype != DType::Int32 || !is_apply(product, Op::Mul) ||
      !std::ranges::all_of(product->operands, is_cast)) {
    return 1;
  }
  const DType left = product->operands[0]->operands[0]->dtype;
  const DType right = product->operands[1]->operands[0]->dtype;
  return has_dot_product(dot, left, right) || has_dot_product(dot, right, left)
             ? 4 / std::max(byte_size(left), byte_size(right))
             : 1;
}

std::unordered_set<Tensor> row_major_tensors(const Graph& graph) {
  std::unordered_set<Tensor> tensors;
  for (const Output& output : graph.outputs) tensors.insert(output.tensor);
  for (const Tensor& tensor : topological_order(graph)) {
    if (tensor->is_opaque()) tensors.insert(tensor);
    tensors.insert(tensor->operands.begin(), tensor->operands.end());
  }
  return tensors;
}

std::unordered_map<Tensor, int> count_readers(const Graph& graph) {
  std::unordered_map<Tensor, int> readers;
  for (const Output& output : graph.outputs) ++readers[output.tensor];
  for (const Tensor& tensor : topological_order(graph)) {
    for (const Tensor& producer : tensor->producers) ++readers[producer];
  }
  return readers;
}

std::vector<Index> indices_in(const Expr& expr) {
  std::vector<Index> indices;
  visit(expr, [&](const Expr& node) {
    indices.insert(indices.end(), node->indices.begin(), node->indices.end());
  });
  return indices;
}

int64_t count_nodes(const Expr& expr) {
  int64_t count = 0;
  visit(expr, [&](const Expr&) { ++count; });
  return count;
}

}  // namespace plait
