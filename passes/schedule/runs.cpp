#include "schedule/runs.h"

#include <algorithm>

#include "plait/ir/accuracy.h"
#include "schedule/tile.h"

namespace plait {
namespace {

// With a run of terms and this many subtotals at each level, any sum stays within the rule.
constexpr int64_t kSubtotalsInRun = 16;

int64_t count_terms(const std::vector<Var>& loops) { return element_count(extents_of(loops)); }

// A run that divides its loop leaves no short one at the end, and one of fours can be unrolled.
int64_t steps_in_run(int64_t extent, int64_t most) {
  for (const int64_t multiple : {4, 1}) {
    for (int64_t steps = most - (most % multiple); 2 * steps >= most; steps -= multiple) {
      if (extent % steps == 0) return steps;
    }
  }
  return most;
}

// Moves the innermost terms of `whole`, at most `length` of them, into a new level.
SumLevel take_run(SumLevel& whole, int64_t length, const std::string& name, Schedule& steps) {
  std::vector<Var>& outer = whole.loops;
  std::vector<Var> inner;
  while (count_terms(inner) * outer.back().extent() <= length) {
    inner.insert(inner.begin(), outer.back());
    outer.pop_back();
  }
  const Var next = outer.back();
  if (const int64_t most = length / count_terms(inner),
      part = next.is_free() ? most : steps_in_run(next.extent(), most);
      part > 1) {
    inner.emplace(inner.begin(), next.name(), part);
    outer.back() = runs_of(next, part);
  }
  steps.emplace_back(step::Subtotal{whole.stage, inner[0].name(), name, inner[0].extent()});
  return {name, inner};
}

}  // namespace

bool needs_runs(const Expr& reduction, const std::vector<Var>& loops) {
  return reduction->op == Op::Add && reduction->dtype == DType::Float32 &&
         count_terms(loops) > kMaxFloat32Additions;
}

std::vector<SumLevel> cut_into_runs(SumLevel whole, Schedule& steps) {
  if (whole.loops.size() > 1) steps.emplace_back(step::Reorder{whole.stage, names_of(whole.loops)});
  std::vector<SumLevel> levels;
  for (int64_t length = kTermsInRun; count_terms(whole.loops) > length; length = kSubtotalsInRun) {
    levels.push_back(take_run(whole, length, "run" + std::to_string(levels.size()), steps));
  }
  levels.push_back(std::move(whole));
  std::ranges::reverse(levels);
  return levels;
}

}  // namespace plait
