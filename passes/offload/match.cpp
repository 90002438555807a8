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
#include "offload/tile_layout.h"
#include "offload/tiling.h"
#include "offload/view_operand.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

constexpr int64_t kMaxAssignments = 20000;
// A depthwise layer comes to this in blocks of 4 channels and 4 filters.
constexpr int64_t kMostWaste = 16;
constexpr size_t kOuter = SIZE_MAX;

// Less is plainer.
struct Score {
  int missed_windows = 0;
  int emptied_axes = 0;  // A loop of matrix-vector products is no way to save a copy.
  Cost cost;
  int64_t rearranged = 0;
  int odd_axes = 0;
  int torn_axes = 0;  // Calls can share their rows only if they agree on what a row is.
  auto operator<=>(const Score&) const = default;
};

class Matcher {
 public:
  Matcher(const Primitive& primitive, const Problem& problem, Reading reading)
      : primitive_(primitive),
        problem_(problem),
        reading_(std::make_shared<const Reading>(std::move(reading))),
        vars_(problem.axes) {
    std::erase_if(vars_, [](const Var& var) { return var.extent() == 1; });
    spatial_ = vars_.size();
    const Expr& meaning = primitive.result().body;
    const Expr reduction = find_reduction(problem.value);
    if (reduction) vars_.insert(vars_.end(), reduction->axes.begin(), reduction->axes.end());
    const std::vector<Expr> elements =
        find_all(reduction ? find_reduction(meaning) : meaning, ExprKind::Read);
    for (const Operand& operand : primitive.operands) {
      if (operand.role != Role::Tensor) continue;
      const Expr& value = value_of(operand);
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
  const Expr& value_of(const Operand& operand) const { return reading_->values.at(operand.symbol); }
  const Expr& load_of(const Operand& operand) const { return loads_.at(operand.symbol); }
  size_t rank() const { return primitive_.result().shape.size(); }

  // Over a single row, a window's subscript is always 0, and only its padding shows the variables.
  bool follows(const Operand& operand, const Var& var) const {
    const auto inside = reading_->inside.find(operand.symbol);
    const auto has_var = [&](const Index& condition) { return condition.depends_on(var); };
    return depends_on(value_of(operand), var) ||
           (inside != reading_->inside.end() && std::ranges::any_of(inside->second, has_var));
  }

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
        return uses_axis(*factor, axis) == follows(*factor, var);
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
    Match match{.primitive = &primitive_, .reading = reading_, .outer = assignment.outer};
    std::ranges::stable_sort(match.outer, std::greater{},
                             [&](const Var& var) { return problem_.target.stride(var); });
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

  // A loop of calls over channels that lie side by side would first have to pull them apart. One
  // over groups that are far smaller than the primitive's blocks would move and multiply zeros.
  void refuse_poor_loops(const Assignment& assignment, const Match& match) const {
    int64_t useful = 1;
    int64_t padded = 1;
    for (size_t axis = 0; axis < match.axes.size(); ++axis) {
      useful *= match.axes[axis].extent();
      padded *= round_up(match.axes[axis].extent(), block_along(match, axis));
    }
    for (const Var& var : assignment.outer) {
      const auto moves = [&](const Operand* factor) { return follows(*factor, var); };
      if (factors_.size() < 2 || !std::ranges::all_of(factors_, moves)) continue;
      if (padded >= kMostWaste * useful) {
        miss(Progress::Sizes,
             "it has {} groups of channels, and the primitive has none; a call for each would fill "
             "out its blocks to {} times the work",
             var.extent(), padded / useful);
      }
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
    // Tiles that are not in place go through scratch.
    bool is_tiled = false;
    for (size_t axis = 0; axis < match.axes.size() && !primitive_.has_memory(); ++axis) {
      const int64_t whole = match.axes[axis].extent();
      is_tiled |= primitive_.fixed_extent(axis).value_or(whole) != whole;
    }
    for (const auto& [symbol, matched] : match.operands) {
      const Operand& operand = *std::ranges::find(primitive_.operands, symbol, &Operand::symbol);
      const Expr& element = matched.view.element;
      if (is_constant(element) || in_place(operand, stored(operand, matched.view))) continue;
      const int64_t bytes =
          element_count(extents_of(matched.view.axes)) * byte_size(element->dtype);
      match.rearranged += bytes * match.repeats();
      // A producer can write another layout, but not just a part of its result.
      const Buffer& source = element->buffer;
      const bool is_free =
          source->space == Space::Arena && bytes * match.repeats() >= source->bytes();
      if (!is_tiled && !is_free) match.copied_operands += bytes * match.repeats();
    }
    const Operand& result = primitive_.result();
    const std::vector<Var> axes(match.axes.begin(), match.axes.begin() + std::ssize(result.shape));
    const Buffer buffer = make_buffer("", result.symbol->dtype, 0, Space::Arena);
    const View view{axes, load(buffer, substitute(problem_.target, match.to_axes))};
    match.writes_target = is_tiled || (in_place(result, stored(result, view)) &&
                                       (!primitive_.has_memory() || is_outermost(match.outer)));
    if (match.writes_target) return;
    const int64_t bytes = element_count(extents_of(problem_.axes)) * byte_size(buffer->dtype);
    match.rearranged += bytes;
    if (problem_.is_output) match.copied_result = bytes;
  }

  // Whether the results of a loop of calls, one after another, are in the target's order.
  bool is_outermost(const std::vector<Var>& outer) const {
    const Shape shape = extents_of(outer);
    const int64_t each = element_count(extents_of(problem_.axes)) / element_count(shape);
    const Index rest = problem_.target - flatten(as_indices(outer), shape) * each;
    return std::ranges::none_of(outer, [&](const Var& var) { return rest.depends_on(var); });
  }

  Score score(const Assignment& assignment) const {
    Score score;
    Match match = with_axes(assignment);
    for (const Operand* factor : factors_) {
      match.operands[factor->symbol] =
          view_operand(*factor, load_of(*factor), assignment, match, false);
      for (const Subscript& window : factor->subscripts) {
        if (window.plain) continue;
        const Var tap = assignment.only(window.tap);
        if (is_written_as_window(value_of(*factor), assignment.only(window.axis), tap)) {
          --score.missed_windows;
        } else if (tap) {
          ++score.odd_axes;
        }
      }
    }
    for (const std::vector<Var>& group : assignment.groups)
      score.odd_axes += group.size() > 1 ? 1 : 0;
    for (const VarSet& parts : problem_.parts) {
      const auto has_part = [&](const std::vector<Var>& group) {
        return std::ranges::find_first_of(group, parts) != group.end();
      };
      score.torn_axes += std::ranges::count_if(assignment.groups, has_part) > 1 ? 1 : 0;
    }
    const auto is_empty = [&](size_t axis) {
      return axis == kOuter || assignment.groups[axis].empty();
    };
    for (const Var& var : assignment.outer) {
      const std::vector<size_t> choices =
          choices_for(std::ranges::find(vars_, var) - vars_.begin());
      if (choices.size() > 1 && std::ranges::all_of(choices, is_empty)) ++score.emptied_axes;
    }
    count_rearranged(match);
    score.cost = match.cost();
    score.rearranged = match.rearranged;
    return score;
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
    for (const auto& [formula, number] : reading_->numbers) {
      const Expr value = substitute(formula, match.sizes);
      if (is_same_number(value, number)) continue;
      miss(Progress::Sizes, "it has the number {}, where the primitive has {}", spell(number),
           spell(value));
    }
    for (const auto& [symbol, matched] : match.operands) {
      const Expr& value = reading_->values.at(symbol);
      if (problem_.value->has_reduce || !value->vars.empty() || matched.view.axes.size() < rank())
        continue;
      miss(Progress::Sizes, "it has one number, where the primitive reads all of '{}'",
           symbol->name);
    }
    for (const Operand& table : primitive_.operands) {
      if (table.role != Role::Precomputed || !primitive_.passes(table)) continue;
      for (const Expr& element : find_all(table.body, ExprKind::Read)) {
        const Expr& value = reading_->values.at(element->tensor);
        if (is_constant(value)) continue;
        miss(Progress::Sizes, "{} is not a constant, and the primitive precomputes '{}' from it",
             source_name(value), table.name());
      }
    }
  }

  Match finish(const Assignment& assignment, bool is_tight) const {
    Match match = with_axes(assignment);
    refuse_poor_loops(assignment, match);
    match.is_bare = problem_.value->kind == ExprKind::Reduce;
    for (const Operand& operand : primitive_.operands) {
      if (operand.role != Role::Tensor) continue;
      match.operands[operand.symbol] =
          view_operand(operand, load_of(operand), assignment, match, is_tight);
    }
    match.sizes = solve(equations_of(match));
    check_constants(match);
    count_rearranged(match);
    choose_tile(match);
    return match;
  }

  const Primitive& primitive_;
  const Problem& problem_;
  std::shared_ptr<const Reading> reading_;
  // The first `spatial_` are the problem's axes, and the rest its reduction's.
  std::vector<Var> vars_;
  size_t spatial_ = 0;
  std::vector<const Operand*> factors_;  // The tensors in the reduction, or all if there is none.
  std::unordered_map<Tensor, Expr> loads_;
};

}  // namespace

Expr Match::evaluate(const Expr& formula, const Substitution& values) const {
  return rewrite(substitute(formula, values), [&](const Expr& node) {
    const bool is_scalar = node->tensor && primitive->operand_of(node).role == Role::Scalar;
    return is_scalar ? reading->values.at(node->tensor) : node;
  });
}

Cost Match::cost() const {
  const int64_t calls = tile.empty() ? repeats() : element_count(count_tiles(*this, tile));
  const auto first = std::ranges::find(primitive->operands, Role::Tensor, &Operand::role);
  const bool is_swapped =
      first != primitive->operands.end() && is_constant(reading->values.at(first->symbol));
  return {copied_operands + copied_result, calls, is_swapped};
}

Match match(const Primitive& primitive, const Problem& problem) {
  FurthestMiss furthest;
  std::optional<Match> best;
  for (const Reading& reading : unify(primitive, problem.value)) {
    try {
      Match found = Matcher(primitive, problem, reading).run();
      if (!best || found.cost() < best->cost()) best = std::move(found);
    } catch (const Miss& reason) {
      furthest.add(reason);
    }
  }
  if (!best) throw Miss(furthest.get());
  return *best;
}

}  // namespace plait::accelerator
