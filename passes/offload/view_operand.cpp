//   x[640*n + 80*y + 40*r + c - 40] where 2*y + r >= 1
//   =>  view[n, row, c] = x[640*n + 40*row + c]
#include "offload/view_operand.h"

#include <algorithm>

#include "analysis/access.h"
#include "offload/miss.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

// Whether `offset` only rearranges: it is digits, or the digits of a reshape of those.
bool is_rearrangement(const Index& offset) {
  std::vector<Term> linear;
  for (const Term& term : offset.terms()) {
    const AtomKind kind = term.atom->kind;
    if (kind == AtomKind::Var) {
      linear.push_back(term);
    } else if ((kind != AtomKind::Div && kind != AtomKind::Mod) ||
               !is_rearrangement(term.atom->left)) {
      return false;
    }
  }
  return is_injective(Index::sum(std::move(linear), 0));
}

// An element that two points share would have to be stored twice, or read by two calls.
void refuse_overlap(const Expr& element, const VarSet& own) {
  const Index& offset = element->indices[0];
  Substitution others;
  for (const Var& var : offset.vars()) {
    if (!contains(own, var)) others.emplace_back(var, 0);
  }
  const Index within = substitute(offset, others);
  if (is_rearrangement(within) &&
      (within.is_affine() || element_count(extents_of(within.vars())) <= element->buffer->size)) {
    return;
  }
  miss(Progress::Axes,
       "it reads elements of {} more than once, in windows that overlap or in a padding, as the "
       "primitive does not",
       source_name(element));
}

// A condition around a whole term has become another operand's padding, and no longer guards this
// one.
void refuse_unguarded(const Expr& value) {
  visit(value, [](const Expr& node) {
    for (size_t i = 0; (node->tensor || node->buffer) && i < node->indices.size(); ++i) {
      const auto [low, high] = node->indices[i].range();
      if (low >= 0 && high < (node->tensor ? node->tensor->shape[i] : node->buffer->size)) continue;
      miss(Progress::Axes, "its condition keeps {} in bounds too, which the primitive does not pad",
           source_name(node));
    }
  });
}

// Removes from `conditions` those that are on the window's own variables.
Conditions take_own(Conditions& conditions, const WindowedAccess& window) {
  Conditions own;
  std::erase_if(conditions, [&](const Index& condition) {
    const bool is_own = std::ranges::all_of(
        condition.vars(), [&](const Var& var) { return var == window.axis || var == window.tap; });
    if (is_own) own.push_back(condition);
    return is_own;
  });
  return own;
}

}  // namespace

std::string source_name(const Expr& value) {
  std::string name = "a constant";
  visit(value, [&](const Expr& node) {
    if (node->tensor) name = "'" + node->tensor->name + "'";
    if (node->buffer) name = "'" + node->buffer->name + "'";
  });
  return name;
}

MatchedOperand view_operand(const Operand& operand, const Expr& loaded,
                            const Assignment& assignment, const Match& match, bool is_tight) {
  const Reading& reading = *match.reading;
  const Expr& value = reading.values.at(operand.symbol);
  const auto padded = reading.inside.find(operand.symbol);
  Conditions inside = padded == reading.inside.end() ? Conditions() : padded->second;
  if (inside.empty() && !reading.inside.empty() && value->kind != ExprKind::If)
    refuse_unguarded(value);

  MatchedOperand matched{{{}, loaded}};
  Expr& element = matched.view.element;
  VarSet own = assignment.outer;
  for (const Subscript& subscript : operand.subscripts) {
    Window& window = matched.windows.emplace_back();
    if (subscript.plain) {
      matched.view.axes.push_back(match.axes[*subscript.plain]);
      const std::vector<Var>& group = assignment.groups[*subscript.plain];
      own.insert(own.end(), group.begin(), group.end());
      continue;
    }
    if (!element->buffer)
      miss(Progress::Axes, "its window slides over a formula, not over a tensor");
    WindowedAccess access{value, assignment.only(subscript.axis), assignment.only(subscript.tap)};
    access.inside = take_own(inside, access);
    Index offset = element->indices[0];
    window = solve_window(access, is_tight, offset, matched.view.axes.emplace_back());
    element = load(element->buffer, offset);
    own.push_back(matched.view.axes.back());
  }
  if (!inside.empty()) {
    miss(Progress::Axes, "it pads or masks {} along an axis where the primitive has no window",
         source_name(value));
  }
  for (const auto& [var, position] : match.to_axes) {
    if (!depends_on(element, var) || contains(own, var)) continue;
    miss(Progress::Sizes, "{} varies along '{}', and the primitive's '{}' does not",
         source_name(value), var.name(), operand.name());
  }
  if (element->buffer) refuse_overlap(element, own);
  element = substitute(element, match.to_axes);
  return matched;
}

}  // namespace plait::accelerator
