// for each tile and vector of channels {
//   for j { element[i];  columns[a, j] = sum(i: matrix[a, i] * element[i]) }
//   for a { acc[b] = sum(j: matrix[b, j] * columns[a, j]);  out[a, b] = epilogue(acc[b]) } }
#include "schedule/transform_schedule.h"

#include <algorithm>

#include "analysis/access.h"
#include "plait/ir/rewrite.h"
#include "schedule/parallel_loops.h"
#include "schedule/tile.h"

namespace plait {
namespace {

// The axis that picks a row of the stage's matrix, unless there is only one.
std::vector<Var> rows_of(const Tensor& stage) {
  std::vector<Var> rows;
  std::ranges::copy_if(stage->axes, std::back_inserter(rows), [&](const Var& axis) {
    return depends_on(stage->body->operands[0]->operands[0], axis);
  });
  return rows;
}

std::vector<std::string> joined(std::initializer_list<std::vector<std::string>> lists) {
  std::vector<std::string> all;
  for (const auto& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

}  // namespace

Schedule schedule_transform(const Stages& stages, const ScheduleOptions& options) {
  const Tensor& element = stages.tensors[0];
  const Tensor& out = stages.tensors[3];
  const std::vector<Var> down = rows_of(stages.tensors[1]);
  const std::vector<Var> across = rows_of(stages.tensors[2]);
  std::vector<Var> others = out->axes;
  std::erase_if(others, [&](const Var& axis) {
    return contains(down, axis) || contains(across, axis) || !contains(element->axes, axis);
  });
  // An axis that was not cut into tiles is too long to unroll.
  const auto is_long = [&](const Var& axis) { return axis.extent() > element->shape.back(); };
  if (std::ranges::any_of(down, is_long) || std::ranges::any_of(across, is_long) ||
      others.empty() || others.size() + down.size() + across.size() != out->axes.size()) {
    return plain_schedule(stages);
  }
  const int64_t lanes = std::max(options.machine.vector_bytes / byte_size(element->dtype), 1);
  const Expr target = cast(element->dtype, load(stages.target.buffer, stages.target.offset));
  const std::string lane = cheapest_axis(element->body + target, others, lanes).name();

  Schedule steps{step::Split{"out", lane, lane + ".o", lane + ".i", lanes}};
  std::vector<std::string> outer;
  std::vector<int64_t> extents;
  std::ranges::stable_partition(others, [&](const Var& axis) { return axis.name() != lane; });
  for (const Var& axis : others) {
    outer.push_back(axis.name() == lane ? lane + ".o" : axis.name());
    extents.push_back(ceil_div(usual_extent(axis, stages.domain), axis.name() == lane ? lanes : 1));
  }
  const auto unroll = [&](const char* stage, const std::vector<std::string>& loops,
                          const std::string& vector, const std::vector<std::string>& around = {}) {
    steps.emplace_back(step::Reorder{stage, joined({around, loops, {vector}})});
    for (const std::string& name : loops) steps.emplace_back(step::Unroll{stage, name});
    steps.emplace_back(step::Vectorize{stage, vector});
  };
  others.pop_back();
  const std::vector<std::string> fixed = names_of(others);
  const std::vector<std::string> a = names_of(down);
  const std::vector<std::string> b = names_of(across);
  unroll("out", joined({a, b}), lane + ".i", outer);
  steps.emplace_back(step::ComputeAt{"acc", "out", a.empty() ? outer.back() : a[0]});
  unroll("acc", joined({a, {"r0"}, b}), lane, fixed);
  steps.emplace_back(step::ComputeAt{"columns", "out", outer.back()});
  unroll("columns", joined({{"column", "r0"}, a}), lane, fixed);
  steps.emplace_back(step::ComputeAt{"element", "columns", "column"});
  unroll("element", {"column", "row"}, lane, fixed);

  share_outer_loops(steps, outer, extents, kCyclesToCompute * static_cast<double>(out->size()),
                    options);
  return steps;
}

}  // namespace plait
