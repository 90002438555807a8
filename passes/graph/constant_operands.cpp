#include "graph/constant_operands.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <span>
#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

template <class Element>
Interval scan(const Array& array) {
  Interval range;
  for (const Element value :
       std::span(reinterpret_cast<const Element*>(array.data.get()), array.size())) {
    range = {std::min<int64_t>(range.min, value), std::max<int64_t>(range.max, value)};
  }
  return range;
}

bool all_finite(const Array& array) {
  bool finite = true;
  const int64_t size = array.size();
  if (array.dtype == DType::Float32) {
    for (const float value : std::span(reinterpret_cast<const float*>(array.data.get()), size)) {
      finite &= std::isfinite(value);
    }
    return finite;
  }
  for (int64_t i = 0; i < size; ++i) finite &= std::isfinite(array.get(i).as_float());
  return finite;
}

// After how many steps `value` repeats, as the phases of a transposed convolution do.
int64_t period_along(const Expr& value, const Var& axis) {
  int64_t period = 1;
  for (const Index& index : indices_in(value)) {
    for_each_atom(index, [&](const AtomNode& atom) {
      if (atom.kind == AtomKind::Mod && atom.left == axis) period = std::max(period, atom.bound);
    });
  }
  const bool repeats = period > 1 && period < axis.extent() &&
                       substitute(value, {{axis, floor_mod(axis, period)}}) == value;
  return repeats ? period : axis.extent();
}

}  // namespace

std::optional<Interval> range_of_weights(const Expr& weights) {
  if (!weights->tensor) return std::nullopt;
  const Array& array = weights->tensor->data;
  switch (array.dtype) {
    case DType::Int8: return Interval{INT8_MIN, INT8_MAX};
    case DType::UInt8: return Interval{0, UINT8_MAX};
    case DType::Int16: return scan<int16_t>(array);
    case DType::Int32: return scan<int32_t>(array);
    default: return std::nullopt;
  }
}

bool is_finite(const Expr& expr) {
  if (!is_float(expr->dtype)) return true;
  switch (expr->kind) {
    case ExprKind::Literal: return std::isfinite(expr->value.as_float());
    case ExprKind::Read:
      return expr->tensor->kind == TensorKind::Constant && all_finite(expr->tensor->data);
    case ExprKind::Cast:
      return !is_half(expr->dtype) && expr->operands[0]->dtype < expr->dtype &&
             is_finite(expr->operands[0]);
    default: return false;
  }
}

double magnitude_bound(const Expr& constant) {
  if (constant->kind == ExprKind::Literal) return std::abs(constant->value.as_float());
  if (constant->kind == ExprKind::Read) {
    if (constant->tensor->body) return magnitude_bound(constant->tensor->body);
    const Array& array = constant->tensor->data;
    double greatest = 0;
    for (int64_t i = 0; i < array.size() && !std::isnan(greatest); ++i)
      greatest = std::max(std::abs(array.get(i).as_float()), greatest);
    return greatest;
  }
  const auto bound = [&](size_t i) { return magnitude_bound(constant->operands[i]); };
  if (constant->kind == ExprKind::Cast || is_apply(constant, Op::Neg)) return bound(0);
  if (is_apply(constant, Op::Mul)) return bound(0) * bound(1);
  if (is_apply(constant, Op::Div) && constant->operands[1]->kind == ExprKind::Literal)
    return bound(0) / bound(1);
  if (constant->kind == ExprKind::If || is_apply(constant, Op::Add) || is_apply(constant, Op::Sub))
    return bound(0) + bound(1);
  return std::numeric_limits<double>::infinity();
}

std::optional<Operands> split_constant(const Expr& expr, Op op) {
  if (!is_apply(expr, op)) return std::nullopt;
  const Expr& left = expr->operands[0];
  const Expr& right = expr->operands[1];
  if (is_constant(left) == is_constant(right)) return std::nullopt;
  return is_constant(right) ? Operands{left, right} : Operands{right, left};
}

bool spans(const Expr& wide, const Expr& narrow) {
  return std::ranges::all_of(narrow->vars, [&](const Var& var) { return depends_on(wide, var); });
}

std::vector<Var> axes_in_order(const Expr& element) {
  std::vector<Var> axes;
  for (const Index& index : element->indices) {
    for (const Var& var : index.vars()) {
      if (!contains(axes, var)) axes.push_back(var);
    }
  }
  return axes;
}

Expr tabulate(const std::string& name, const std::vector<Var>& axes, const Expr& value) {
  if (value->kind == ExprKind::Literal) return value;
  std::vector<Var> own = axes;
  std::vector<Index> at = as_indices(axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t period = period_along(value, axes[i]);
    if (period == axes[i].extent()) continue;
    own[i] = Var(axes[i].name(), period);
    at[i] = floor_mod(axes[i], period);
  }
  const Expr body = own == axes ? value : substitute(value, pair_up(axes, as_indices(own)));
  return read(compute(name, own, body, {"constant"}), at);
}

Expr tabulate_if_whole(const std::string& name, const Expr& value) {
  const auto is_whole = [](const Expr& element) {
    for (size_t i = 0; i < element->indices.size(); ++i) {
      const Interval range = element->indices[i].range();
      if (range.min < 0 || range.max >= element->tensor->shape[i]) return false;
    }
    return true;
  };
  return std::ranges::all_of(find_all(value, ExprKind::Read), is_whole)
             ? tabulate(name, value->vars, value)
             : value;
}

Expr read_or_zero(const Buffer& source, const Index& offset) {
  const Tensor flat = constant(source->name, {source->dtype, {source->size}, source->data.data});
  return if_then_else({offset, below(offset, source->size)}, read(flat, {offset}),
                      literal(source->dtype, 0));
}

Tensor replace_sum(const Tensor& tensor, const Expr& sum, const Expr& new_sum, const Expr& addend) {
  std::vector<Expr> readers;
  visit(tensor->body, [&](const Expr& node) {
    if (std::ranges::count(node->operands, sum) > 0) readers.push_back(node);
  });
  const std::optional<Operands> biased =
      readers.size() == 1 ? split_constant(readers[0], Op::Add) : std::nullopt;
  if (std::ranges::any_of(find_all(addend, ExprKind::Read),
                          [](const Expr& node) { return node->tensor->depends_on_input; })) {
    const Expr first = biased ? new_sum + biased->constant : new_sum;
    return with_body(tensor, replaced(tensor->body, biased ? readers[0] : sum, first + addend));
  }
  const bool merges = biased && spans(addend, biased->constant);
  const Expr old = merges ? readers[0] : sum;
  const Expr bias = merges ? biased->constant + addend : addend;
  const Expr folded = new_sum + tabulate(tensor->name + ".bias", bias->vars, bias);
  return with_body(tensor, replaced(tensor->body, old, folded));
}

}  // namespace plait
