// The second half of a match: which of the problem's variables make up each axis of the primitive.
//
//   y[n, h, w, o] = sum(c: x[n, h, w, c] * f[o, c])   as   r[i, j] = sum(k: a[i, k] * b[k, j])
//   =>  i = (n, h, w),  j = o,  k = c
//
// A variable can only join an axis that runs through the same factors. Of the ways that leaves, the
// plainest is chosen before any size or limit is looked at. Otherwise a convolution that exceeds a
// limit could slip through as some contorted one that does not.
#include "offload/match.h"

#include <algorithm>

#include "analysis/access.h"
#include "offload/equations.h"
#include "offload/layout.h"
#include "offload/miss.h"
#include "offload/symbols.h"
#include "offload/tiling.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

constexpr int64_t kMaxAssignments = 20000;
constexpr size_t kOuter = SIZE_MAX;

// The variables of each of the primitive's axes, outermost first, and those left over.
struct Assignment {
  std::vector<std::vector<Var>> groups;
  std::vector<Var> outer;

  Var only(const std::optional<size_t>& axis) const {
    return axis && !groups[*axis].empty() ? groups[*axis][0] : Var();
  }
};

// Less is plainer.
struct Score {
  int missed_windows = 0;
  int64_t calls = 1, copied = 0, rearranged = 0;
  int odd_axes = 0;
  auto operator<=>(const Score&) const = default;
};

std::string source_name(const Expr& value) {
  std::string name = "a constant";
  visit(value, [&](const Expr& node) {
    if (node->tensor) name = "'" + node->tensor->name + "'";
    if (node->buffer) name = "'" + node->buffer->name + "'";
  });
  return name;
}

class Matcher {
 public:
  Matcher(const Primitive& primitive, const Problem& problem, const Reading& reading)
      : primitive_(primitive), problem_(problem), reading_(reading), vars_(problem.axes) {
    std::erase_if(vars_, [](const Var& var) { return var.extent() == 1; });
    spatial_ = vars_.size();
    const Expr& meaning = primitive.result().body;
    const Expr reduction = find_reduction(problem.value);
    if (reduction) vars_.insert(vars_.end(), reduction->axes.begin(), reduction->axes.end());
    const std::vector<Expr> elements =
        find_all(reduction ? find_reduction(meaning) : meaning, ExprKind::Read);
    for (const Operand& operand : primitive.operands) {
      if (operand.role != Role::Tensor) continue;
      const Expr& value = reading.values.at(operand.symbol);
      loads_[operand.symbol] = problem.with_loads(value);
      const auto is_this = [&](const Expr& element) { return element->tensor == operand.symbol; };
      const bool is_identity = !reduction && value->kind == ExprKind::Literal;
      if (std::ranges::any_of(elements, is_this) && !is_identity) factors_.push_back(&operand);
    }
  }

  Match run() const {
    refuse_reversals();
    FurthestMiss furthest;
    std::vector<std::pair<Score, Assignment>> scored;
    for (Assignment& assignment : list_assignments()) {
      try {
        scored.emplace_back(score(assignment), std::move(assignment));
      } catch (const Miss& reason) {
        furthest.add(reason);
      }
    }
    std::ranges::stable_sort(scored, {}, [](const auto& entry) { return entry.first; });
    for (const auto& [cost, assignment] : scored) {
      if (cost != scored[0].first) break;
      for (const bool is_tight : {false, true}) {
        try {
          return finish(assignment, is_tight);
        } catch (const Miss& reason) {
          furthest.add(reason);
        }
      }
    }
    throw Miss(furthest.get());
  }

 private:
  const Expr& value_of(const Operand& operand) const { return reading_.values.at(operand.symbol); }
  const Expr& load_of(const Operand& operand) const { return loads_.at(operand.symbol); }
  size_t rank() const { return primitive_.result().shape.size(); }

  void refuse_reversals() const {
    for (const Operand* factor : factors_) {
      for (const Expr& element : find_all(load_of(*factor), ExprKind::Load)) {
        for (const Var& var : vars_) {
          if (element->indices[0].stride(var).value_or(0) >= 0) continue;
          miss(Progress::Axes, "it is flipped: it reads {} backwards along '{}'",
               source_name(element), var.name());
        }
      }
    }
  }

  std::vector<size_t> choices_for(size_t position) const {
    const Var& var = vars_[position];
    const bool is_spatial = position < spatial_;
    std::vector<size_t> choices;
    for (size_t axis = 0; axis < primitive_.axes.size(); ++axis) {
      const bool agrees = std::ranges::all_of(factors_, [&](const Operand* factor) {
        return uses_axis(*factor, axis) == depends_on(value_of(*factor), var);
      });
      const bool is_single = is_spatial && primitive_.fixed_extent(axis) == 1;
      if (agrees && (axis < rank()) == is_spatial && !is_single) choices.push_back(axis);
    }
    if (is_spatial) choices.push_back(kOuter);
    if (choices.empty()) {
      miss(Progress::Axes,
           "no axis that the primitive reduces runs through the same operands as '{}'", var.name());
    }
    return choices;
  }

  // By falling stride in the first factor that is not constant, so that a merged axis is dense.
  int64_t stride_of(const Var& var) const {
    for (const Operand* factor : factors_) {
      const Expr& element = load_of(*factor);
      if (!is_constant(element) && depends_on(element, var)) {
        return element->indices[0].stride(var).value_or(0);
      }
    }
    return problem_.target.stride(var).value_or(0);
  }

  std::vector<Assignment> list_assignments() const {
    std::vector<Assignment> assignments{{std::vector<std::vector<Var>>(primitive_.axes.size())}};
    std::vector<size_t> order(vars_.size());
    for (size_t i = 0; i < order.size(); ++i) order[i] = i;
    std::ranges::stable_sort(order, std::greater{}, [&](size_t i) { return stride_of(vars_[i]); });
    for (const size_t position : order) {
      std::vector<Assignment> longer;
      const std::vector<size_t> choices = choices_for(position);
      for (const Assignment& assignment : assignments) {
        for (const size_t axis : choices) {
          if (axis != kOuter && primitive_.is_in_window(axis) && assignment.only(axis)) continue;
          Assignment& next = longer.emplace_back(assignment);
          (axis == kOuter ? next.outer : next.groups[axis]).push_back(vars_[position]);
        }
      }
      if (longer.empty()) miss(Progress::Axes, "its window has more axes than the primitive's");
      if (std::ssize(longer) > kMaxAssignments) miss(Progress::Axes, "it has too many axes to try");
      assignments = std::move(longer);
    }
    return assignments;
  }

  Match with_axes(const Assignment& assignment) const {
    Match match{.primitive = &primitive_, .outer = assignment.outer};
    for (size_t axis = 0; axis < primitive_.axes.size(); ++axis) {
      const std::vector<Var>& group = assignment.groups[axis];
      const Shape shape = extents_of(group);
      const Var& var =
          match.axes.emplace_back(primitive_.axes[axis].var.name(), element_count(shape));
      std::ranges::move(pair_up(group, unflatten(var, shape)), std::back_inserter(match.to_axes));
      match.from_vars.push_back(flatten(as_indices(group), shape));
    }
    return match;
  }

  // An element that two points share would have to be stored twice.
  void refuse_overlap(const Expr& element, const Index& offset, const VarSet& own) const {
    Substitution others;
    for (const Var& var : offset.vars()) {
      if (!contains(own, var)) others.emplace_back(var, 0);
    }
    const Index within = substitute(offset, others);
    if (within.is_affine() ? is_injective(within)
                           : element_count(extents_of(within.vars())) <= element->buffer->size) {
      return;
    }
    miss(Progress::Axes, "it reads {} in windows that overlap along more axes than the primitive's",
         source_name(element));
  }

  MatchedOperand view_of(const Operand& operand, const Assignment& assignment, const Match& match,
                         bool is_tight) const {
    const auto padded = reading_.inside.find(operand.symbol);
    Conditions inside = padded == reading_.inside.end() ? Conditions() : padded->second;
    MatchedOperand matched{{{}, load_of(operand)}};
    Expr& element = matched.view.element;
    VarSet own;
    for (const Subscript& subscript : operand.subscripts) {
      Window& window = matched.windows.emplace_back();
      if (subscript.plain) {
        matched.view.axes.push_back(match.axes[*subscript.plain]);
        for (const Var& var : assignment.groups[*subscript.plain]) insert_all(own, {var});
        continue;
      }
      WindowedAccess access{value_of(operand), assignment.only(subscript.axis),
                            assignment.only(subscript.tap)};
      if (!element->buffer || (!access.element->tensor && !access.element->buffer)) {
        miss(Progress::Axes, "its window slides over a formula, not over a tensor");
      }
      std::erase_if(inside, [&](const Index& condition) {
        const bool is_own = std::ranges::all_of(condition.vars(), [&](const Var& var) {
          return var == access.axis || var == access.tap;
        });
        if (is_own) access.inside.push_back(condition);
        return is_own;
      });
      Index offset = element->indices[0];
      window = solve_window(access, is_tight, offset, matched.view.axes.emplace_back());
      element = load(element->buffer, offset);
      insert_all(own, {matched.view.axes.back()});
    }
    if (!inside.empty()) {
      miss(Progress::Axes, "it pads {} along an axis where the primitive has no window",
           source_name(element));
    }
    for (const Var& var : element->vars) {
      if (!contains(vars_, var) || contains(own, var) || contains(assignment.outer, var)) continue;
      miss(Progress::Sizes, "{} varies along '{}', and the primitive's '{}' does not",
           source_name(element), var.name(), operand.name());
    }
    if (!is_constant(element)) refuse_overlap(element, element->indices[0], own);
    element = substitute(element, match.to_axes);
    return matched;
  }

  // A loop of calls over channels that lie side by side would first have to pull them apart.
  void refuse_interleaved_calls(const Assignment& assignment) const {
    for (const Var& var : assignment.outer) {
      for (size_t axis = 0; axis < rank(); ++axis) {
        const Var slid = primitive_.is_in_window(axis) ? assignment.only(axis) : Var();
        if (!slid || stride_of(var) >= stride_of(slid)) continue;
        miss(Progress::Sizes, "it has {} groups of channels, and the primitive has none",
             var.extent());
      }
    }
    const auto is_empty = [](const std::vector<Var>& group) { return group.empty(); };
    if (!assignment.outer.empty() &&
        std::ranges::all_of(std::span(assignment.groups).first(rank()), is_empty)) {
      miss(Progress::Sizes, "each call would give just one element of it");
    }
  }

  void count_rearranged(Match& match) const {
    for (const auto& [symbol, matched] : match.operands) {
      const Operand& operand = *std::ranges::find(primitive_.operands, symbol, &Operand::symbol);
      const Expr& element = matched.view.element;
      if (is_constant(element) || in_place(operand, stored(operand, matched.view))) continue;
      const int64_t bytes =
          element_count(extents_of(matched.view.axes)) * byte_size(element->dtype);
      match.rearranged += bytes * match.calls();
      if (element->buffer->space != Space::Arena) match.copied += bytes * match.calls();
    }
    const Operand& result = primitive_.result();
    const std::vector<Var> axes(match.axes.begin(), match.axes.begin() + std::ssize(result.shape));
    const Buffer buffer = make_buffer("", result.symbol->dtype, 0, Space::Arena);
    const View view{axes, load(buffer, substitute(problem_.target, match.to_axes))};
    if (!in_place(result, stored(result, view))) {
      match.rearranged += element_count(extents_of(problem_.axes)) * byte_size(buffer->dtype);
    }
  }

  Score score(const Assignment& assignment) const {
    Score score;
    Match match = with_axes(assignment);
    for (const Operand* factor : factors_) {
      match.operands[factor->symbol] = view_of(*factor, assignment, match, false);
      for (const Subscript& window : factor->subscripts) {
        const Var axis = assignment.only(window.axis);
        const Var tap = assignment.only(window.tap);
        if (window.plain || !tap) continue;
        const bool is_written_so = axis && share_a_subscript(value_of(*factor), axis, tap);
        is_written_so ? --score.missed_windows : ++score.odd_axes;
      }
    }
    for (const std::vector<Var>& group : assignment.groups)
      score.odd_axes += group.size() > 1 ? 1 : 0;
    count_rearranged(match);
    return {score.missed_windows, match.calls(), match.copied, match.rearranged, score.odd_axes};
  }

  std::vector<Equation> equations_of(const Match& match) const {
    std::vector<Equation> equations;
    for (size_t axis = 0; axis < match.axes.size(); ++axis) {
      if (primitive_.fixed_extent(axis)) continue;
      equations.push_back({primitive_.axes[axis].extent, match.axes[axis].extent(),
                           fmt::format("extent along '{}'", match.axes[axis].name())});
    }
    for (const Operand& operand : primitive_.operands) {
      for (size_t i = 0; i < operand.subscripts.size(); ++i) {
        const Subscript& subscript = operand.subscripts[i];
        if (subscript.plain) continue;
        const Window& window = match.operands.at(operand.symbol).windows[i];
        const auto add = [&](const Expr& formula, int64_t value, const char* what, bool is_free) {
          equations.push_back({formula, is_free ? 1 : value,
                               fmt::format("{} on axis {} of '{}'", what, i, operand.name()),
                               is_free});
        };
        add(operand.shape[i], window.extent, "extent", false);
        add(-subscript.offset, window.padding, "padding", false);
        if (subscript.axis) add(subscript.stride, window.stride, "stride", window.stride == 0);
        if (subscript.tap)
          add(subscript.dilation, window.dilation, "dilation", window.dilation == 0);
      }
    }
    return equations;
  }

  void check_constants(const Match& match) const {
    for (const auto& [formula, number] : reading_.numbers) {
      const Expr value = substitute(formula, match.sizes);
      if (is_same_number(value, number)) continue;
      miss(Progress::Sizes, "it has the number {}, where the primitive has {}", spell(number),
           spell(value));
    }
    for (const Operand& table : primitive_.operands) {
      if (table.role != Role::Precomputed || !primitive_.passes(table)) continue;
      for (const Expr& element : find_all(table.body, ExprKind::Read)) {
        const Expr& value = reading_.values.at(element->tensor);
        if (is_constant(value)) continue;
        miss(Progress::Sizes, "{} is not a constant, and the primitive precomputes '{}' from it",
             source_name(value), table.name());
      }
    }
  }

  Match finish(const Assignment& assignment, bool is_tight) const {
    refuse_interleaved_calls(assignment);
    Match match = with_axes(assignment);
    match.reading = reading_;
    match.is_bare = problem_.value->kind == ExprKind::Reduce;
    for (const Operand& operand : primitive_.operands) {
      if (operand.role != Role::Tensor) continue;
      match.operands[operand.symbol] = view_of(operand, assignment, match, is_tight);
    }
    match.sizes = solve(equations_of(match));
    check_constants(match);
    count_rearranged(match);
    match.tile = choose_tile(match);
    return match;
  }

  const Primitive& primitive_;
  const Problem& problem_;
  const Reading& reading_;
  std::vector<Var>
      vars_;  // The first `spatial_` are the problem's axes, and the rest its reduction's.
  size_t spatial_ = 0;
  std::vector<const Operand*> factors_;  // The tensors in the reduction, or all if there is none.
  std::unordered_map<Tensor, Expr> loads_;
};

}  // namespace

Expr Match::evaluate(const Expr& formula, const Substitution& values) const {
  return rewrite(substitute(formula, values), [&](const Expr& node) {
    const bool is_scalar = node->tensor && primitive->operand_of(node).role == Role::Scalar;
    return is_scalar ? reading.values.at(node->tensor) : node;
  });
}

Match match(const Primitive& primitive, const Problem& problem) {
  FurthestMiss furthest;
  std::optional<Match> best;
  const auto cost = [](const Match& one) {
    return std::tuple(one.calls(), one.copied, one.rearranged);
  };
  for (const Reading& reading : unify(primitive, problem.value)) {
    try {
      Match found = Matcher(primitive, problem, reading).run();
      if (!best || cost(found) < cost(*best)) best = std::move(found);
    } catch (const Miss& reason) {
      furthest.add(reason);
    }
  }
  if (!best) throw Miss(furthest.get());
  return *best;
}

}  // namespace plait::accelerator
