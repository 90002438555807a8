#include "plait/driver/evaluate.h"

#include <algorithm>
#include <unordered_set>

#include "job.h"
#include "plait/driver/module.h"
#include "plait/ir/interpreter.h"
#include "plait/ir/recurrence.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

// The interpreter does about this many points in the time that compiling one kernel takes.
constexpr double kMaxInterpretedPoints = 30000;

double count_points(const Tensor& tensor) {
  if (const auto& loop = tensor->recurrence) {
    double points = 1;
    for (const Tensor& part : topological_order(loop->step)) points += count_points(part);
    return points * static_cast<double>(loop->steps.range().max);
  }
  if (!tensor->body) return 0;
  auto points =
      static_cast<double>(std::max(tensor->size(), element_count(extents_of(tensor->axes))));
  for (const Expr& reduction : find_all(tensor->body, ExprKind::Reduce)) {
    points *= static_cast<double>(element_count(extents_of(reduction->axes)));
  }
  return points;
}

std::vector<Array> compile_and_run(const Graph& graph) {
  if (graph.outputs.empty()) return {};
  // Those would come back here.
  return compile(graph, {.disable = evaluating_passes()}).run({});
}

}  // namespace

std::vector<Array> evaluate_constants(const Graph& graph) {
  std::unordered_set<Tensor> large;
  const auto is_large = [&](const Tensor& tensor) { return large.contains(tensor); };
  for (const Tensor& tensor : topological_order(graph)) {
    if (count_points(tensor) > kMaxInterpretedPoints ||
        std::ranges::any_of(tensor->producers, is_large)) {
      large.insert(tensor);
    }
  }
  Graph interpreted;
  Graph compiled;
  for (const Output& output : graph.outputs) {
    (is_large(output.tensor) ? compiled : interpreted).outputs.push_back(output);
  }
  const std::vector<Array> small_values = interpret(interpreted, {});
  const std::vector<Array> large_values = compile_and_run(compiled);
  auto next_small = small_values.begin();
  auto next_large = large_values.begin();
  std::vector<Array> values;
  values.reserve(graph.outputs.size());
  for (const Output& output : graph.outputs) {
    values.push_back(is_large(output.tensor) ? *next_large++ : *next_small++);
  }
  return values;
}

}  // namespace plait
