// Cuts a long sum into runs, whose subtotals are summed in turn.
//
//   acc = sum(r0: 3, r1: 2048, ..)   =>   run0 = sum(r1: 1024, ..);  acc = sum(r0: 3, r1: 2, run0)
#pragma once

#include <string>
#include <vector>

#include "plait/passes/schedule.h"

namespace plait {

/// The most terms in a run. Its panel of weights fits the second-level cache, and adding its
/// subtotal to the total takes no time that can be measured.
inline constexpr int64_t kTermsInRun = 1024;

/// A stage, and the loops that it reduces over, outermost first.
struct SumLevel {
  std::string stage;
  std::vector<Var> loops;
};

/// An axis of the same name that counts the runs of `length` along `axis`.
inline Var runs_of(const Var& axis, int64_t length) {
  // One run has room for all, and its terms stop at the axis's length.
  return {axis.name(), axis.extent() <= length ? Index(1) : ceil_div(axis.length(), length)};
}

/// Whether one accumulator for all of `loops` could lose too much of `reduction`.
bool needs_runs(const Expr& reduction, const std::vector<Var>& loops);

/// Writes the steps that cut `whole`, which no other step has touched. The total comes first in the
/// result. Each level sums the next, and the last sums the terms.
std::vector<SumLevel> cut_into_runs(SumLevel whole, Schedule& steps);

}  // namespace plait
