#include "analysis/channels.h"

#include <algorithm>

namespace plait {
namespace {

// These bound the time that a tensor which is no layer of a network can take.
constexpr int64_t kMaxChannels = 4096;
constexpr int kMaxTreeNodes = 512;

// Counts a shared node each time that it is used, as value_of does.
bool fits_within(const Expr& expr, int& budget) {
  const auto fits = [&](const Expr& operand) { return fits_within(operand, budget); };
  return --budget >= 0 && std::ranges::all_of(expr->operands, fits);
}

std::optional<int64_t> position_of(const Index& index, const ConstantChannels::Point& point) {
  int64_t position = index.constant();
  for (const auto& [coefficient, atom] : index.terms()) {
    const auto found = std::ranges::find(point, atom->var, &std::pair<Var, int64_t>::first);
    if (found == point.end()) return std::nullopt;
    position += coefficient * found->second;
  }
  return position;
}

bool is_zero(const std::optional<Scalar>& value) { return value && value->bits() == 0; }

}  // namespace

bool ConstantChannels::can_follow(const Tensor& tensor) {
  int budget = kMaxTreeNodes;
  return tensor->kind == TensorKind::Compute && !tensor->axes.empty() && tensor->size() > 0 &&
         is_integer(tensor->dtype) && tensor->shape.back() <= kMaxChannels &&
         fits_within(tensor->body, budget);
}

ConstantChannels::ConstantChannels(const Graph& graph) {
  for (const Tensor& tensor : topological_order(graph)) {
    if (!can_follow(tensor)) continue;
    const auto is_tracked = [&](const Tensor& producer) { return channels_.contains(producer); };
    if (!tensor->body->has_reduce && std::ranges::none_of(tensor->producers, is_tracked)) continue;

    std::vector<std::optional<Scalar>> values;
    for (int64_t channel = 0; channel < tensor->shape.back(); ++channel) {
      Point point{{tensor->axes.back(), channel}};
      values.push_back(value_of(tensor->body, point));
    }
    if (std::ranges::any_of(values, &std::optional<Scalar>::has_value)) {
      channels_[tensor] = std::move(values);
    }
  }
}

std::optional<Scalar> ConstantChannels::value_of(const Expr& expr, Point& point) const {
  if (is_float(expr->dtype) || std::ranges::any_of(expr->indices, &Index::is_checked)) return {};
  switch (expr->kind) {
    case ExprKind::Literal: return expr->value;
    case ExprKind::Read: return value_of_read(expr, point);
    case ExprKind::Apply: return value_of_apply(expr, point);
    case ExprKind::Cast: {
      const std::optional<Scalar> operand = value_of(expr->operands[0], point);
      return operand ? std::optional(cast(expr->dtype, *operand)) : std::nullopt;
    }
    case ExprKind::If: {
      const std::optional<Scalar> then = value_of(expr->operands[0], point);
      return then && then == value_of(expr->operands[1], point) ? then : std::nullopt;
    }
    case ExprKind::Reduce:
      return expr->op == Op::Add ? sum_of(expr->operands[0], expr->axes, point) : std::nullopt;
    default: return {};
  }
}

std::optional<Scalar> ConstantChannels::sum_of(const Expr& term, std::span<const Var> axes,
                                               Point& point) const {
  if (axes.empty()) return value_of(term, point);
  std::optional<Scalar> sum = identity_of(Op::Add, term->dtype);
  for (int64_t position = 0; sum && position < axes[0].extent(); ++position) {
    point.emplace_back(axes[0], position);
    const std::optional<Scalar> part = sum_of(term, axes.subspan(1), point);
    point.pop_back();
    sum = part ? std::optional(apply(Op::Add, *sum, *part)) : std::nullopt;
  }
  return sum;
}

std::optional<Scalar> ConstantChannels::value_of_read(const Expr& element,
                                                      const Point& point) const {
  const Tensor& source = element->tensor;
  // A subscript may be out of range here, since the conditions around it are not followed.
  const auto subscript = [&](size_t axis) {
    const std::optional<int64_t> position = position_of(element->indices[axis], point);
    return position && *position >= 0 && *position < source->shape[axis] ? position : std::nullopt;
  };

  if (source->kind == TensorKind::Constant) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < source->shape.size(); ++axis) {
      const std::optional<int64_t> position = subscript(axis);
      if (!position) return {};
      offset = (offset * source->shape[axis]) + *position;
    }
    return source->data.get(offset);
  }
  const auto values = channels_.find(source);
  if (values == channels_.end()) return {};
  const std::optional<int64_t> channel = subscript(source->shape.size() - 1);
  return channel ? values->second[*channel] : std::nullopt;
}

std::optional<Scalar> ConstantChannels::value_of_apply(const Expr& expr, Point& point) const {
  const std::optional<Scalar> left = value_of(expr->operands[0], point);
  if (is_unary(expr->op)) return left ? std::optional(apply(expr->op, *left)) : std::nullopt;
  if (!left && expr->op != Op::Mul) return {};

  const std::optional<Scalar> right = value_of(expr->operands[1], point);
  if (left && right) return apply(expr->op, *left, *right);
  const bool vanishes = expr->op == Op::Mul && (is_zero(left) || is_zero(right));
  return vanishes ? std::optional(identity_of(Op::Add, expr->dtype)) : std::nullopt;
}

}  // namespace plait
