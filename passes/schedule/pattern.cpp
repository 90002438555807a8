#include "schedule/pattern.h"

#include <algorithm>

#include "analysis/access.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

// Whether the lanes of a dot product can run along `axis` of `value`. A constant is packed for any.
bool suits_lanes(const Expr& value, const Var& axis, int64_t terms) {
  return is_constant(value) ||
         (value->kind == ExprKind::Load && value->indices[0].stride(axis) == terms);
}

Var axis_to_group(const Pattern& pattern, int64_t terms) {
  const auto is_free = [&](const Var& axis) { return is_weights_axis(pattern, axis, terms); };
  const auto input = std::ranges::find_if_not(pattern.operands, is_constant, &Operand::value);
  if (input == pattern.operands.end() || std::ranges::none_of(pattern.axes, is_free)) return {};
  const Expr& last = pattern.operands.back().value;
  const bool is_in_place = std::ranges::none_of(pattern.operands, is_constant, &Operand::value);
  std::vector<Var> whole = pattern.reduced;
  std::erase_if(whole, [&](const Var& axis) {
    const auto is_tested = [&](const Index& condition) { return condition.depends_on(axis); };
    return axis.is_free() || axis.extent() % terms != 0 ||
           (is_in_place && last->indices[0].stride(axis) != 1) || !depends_on(input->value, axis) ||
           std::ranges::any_of(pattern.conditions, is_tested);
  });
  return whole.empty() ? Var() : cheapest_axis(input->value, whole, 16);
}

}  // namespace

bool is_weights_axis(const Pattern& pattern, const Var& axis, int64_t terms) {
  const bool has_constant = std::ranges::any_of(pattern.operands, is_constant, &Operand::value);
  return contains(pattern.axes, axis) &&
         std::ranges::all_of(pattern.operands, [&](const Operand& operand) {
           const Expr& value = operand.value;
           const bool is_weights =
               has_constant ? is_constant(value) : &operand == &pattern.operands.back();
           return is_weights ? depends_on(value, axis) && suits_lanes(value, axis, terms)
                             : !depends_on(value, axis);
         });
}

double access_cost(const Index& offset, const Var& axis, int64_t lanes) {
  if (!axis || !offset.depends_on(axis)) return 1;
  const auto width = static_cast<double>(std::min(lanes, axis.extent()));
  const std::optional<int64_t> stride = offset.stride(axis);
  if (!stride) return 3 * width;
  const auto distance = static_cast<double>(std::abs(*stride));
  if (*stride == 1) return 1;
  return distance <= 4 ? std::min(2 * distance, 2 * width) : 2 * width;
}

Pattern::Pattern(const Stages& stages, VectorDot dot)
    : axes(stages.tensors.back()->axes),
      target(stages.target),
      epilogue(stages.tensors.back()->body),
      gate(stages.gate),
      domain(stages.domain) {
  if (stages.tensors.size() == 1) return;
  const Tensor& total = stages.tensors.back()->producers.front();
  const bool has_blocks = !total->producers.empty() && total->producers.front()->body->has_reduce;
  if (has_blocks) blocks = total->body->axes;
  reduction = has_blocks ? total->producers.front()->body : total->body;
  reduced = reduction->axes;
  const GuardedTerm term = term_of(reduction);
  conditions = term.conditions;
  const int64_t group = is_contraction(reduction) ? dot_terms(term.value, dot) : 1;
  for (Expr factor : is_contraction(reduction) ? term.value->operands : std::vector{term.value}) {
    if (group > 1) factor = Expr(factor->operands[0]);
    operands.push_back(factor->tensor ? Operand{factor->tensor->name, factor->tensor->body}
                                      : Operand{"", factor});
  }
  if (group > 1) grouped = axis_to_group(*this, group);
  if (grouped) terms = group;
  reduced.insert(reduced.begin(), blocks.begin(), blocks.end());
}

std::vector<Var> Pattern::axes_of(const Expr& value) const {
  std::vector<Var> own = value->vars;
  std::erase_if(own,
                [&](const Var& var) { return !contains(axes, var) && !contains(reduced, var); });
  return own;
}

VarSet Pattern::gated_axes() const {
  VarSet tested;
  for (const Index& condition : gate) insert_all(tested, condition.vars());
  return tested;
}

bool Pattern::is_free(const Var& axis) const {
  return axis.is_free() || std::ranges::any_of(domain, [&](const Index& condition) {
           return condition.depends_on(axis);
         });
}

int64_t Pattern::extent(const Var& axis) const {
  if (!is_free(axis)) return axis.extent();
  const auto [known, is_new] = usual_.try_emplace(axis);
  if (is_new) known->second = usual_extent(axis, domain);
  return known->second;
}

double Pattern::points(const std::vector<Var>& axes) const {
  double count = 1;
  for (const Var& axis : axes) count *= static_cast<double>(extent(axis));
  return count;
}

Var cheapest_axis(const Expr& value, const std::vector<Var>& axes, int64_t lanes) {
  return *std::ranges::min_element(axes, {}, [&](const Var& axis) {
    double cost = 1;
    for (const Expr& load : find_all(value, ExprKind::Load))
      cost += access_cost(load->indices[0], axis, lanes);
    return cost / static_cast<double>(std::min(lanes, axis.extent()));
  });
}

Var axis_of_squares(const Expr& value, const std::vector<Var>& axes, const Var& lanes_axis,
                    int64_t lanes) {
  if (value->kind != ExprKind::Load || is_constant(value) || byte_size(value->dtype) != 4 ||
      lanes < 4)
    return {};
  const Index& offset = value->indices[0];
  const auto found = std::ranges::find_if(axes, [&](const Var& axis) {
    return offset.stride(axis) == 1 && !axis.is_free() && axis.extent() >= lanes;
  });
  const bool is_apart = offset.stride(lanes_axis).value_or(0) >= lanes && !offset.is_checked();
  return is_apart && found != axes.end() && lanes_axis.extent() >= lanes ? *found : Var();
}

std::vector<std::string> names_of(const std::vector<Var>& axes) {
  std::vector<std::string> names;
  names.reserve(axes.size());
  for (const Var& axis : axes) names.push_back(axis.name());
  return names;
}

}  // namespace plait
