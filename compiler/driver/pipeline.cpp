#include "plait/driver/pipeline.h"

#include <fmt/format.h>

#include <algorithm>

#include "evaluate.h"
#include "plait/codegen/llvm.h"
#include "plait/ir/error.h"
#include "plait/ir/verify.h"
#include "plait/passes/graph.h"
#include "plait/passes/loops.h"
#include "plait/passes/memory.h"
#include "plait/passes/schedule.h"
#include "plait/runtime/executable.h"

namespace plait {
namespace {

class Switches {
 public:
  explicit Switches(const std::vector<std::string>& disabled) : disabled_(disabled) {
    for (const std::string& name : disabled) {
      if (std::ranges::count(known_, name) > 0) continue;
      fail(ErrorKind::Value, "received the pass '{}', expected one of {}", name,
           fmt::join(known_, ", "));
    }
  }

  bool operator()(std::string_view pass) const {
    ensure(std::ranges::count(known_, pass) == 1, "every pass is in pass_names");
    return std::ranges::count(disabled_, pass) == 0;
  }

 private:
  std::vector<std::string> known_ = pass_names();
  const std::vector<std::string>& disabled_;
};

int thread_count(int requested) {
  constexpr int kMaxThreads = 256;
  if (requested < 0 || requested > kMaxThreads) {
    fail(ErrorKind::Value, "received {} threads, expected 1 to {}", requested, kMaxThreads);
  }
  return requested > 0 ? requested : std::min(runtime::available_cpus(), kMaxThreads);
}

std::vector<LoweredGroup> lower_groups(const std::vector<Group>& groups,
                                       const std::optional<ScheduleOptions>& automatic) {
  std::vector<LoweredGroup> lowered;
  for (const Group& group : groups) {
    std::vector<Stmt> nests;
    for (const Nest& nest : group.nests) {
      const Stages stages = form_stages(nest);
      nests.push_back(
          lower(stages, automatic ? auto_schedule(stages, *automatic) : plain_schedule(stages)));
    }
    lowered.push_back({group.tensor, group.ops, join_independent(nests)});
  }
  return lowered;
}

}  // namespace

std::vector<std::string> pass_names() {
  return {"compose_views", "fold_constants",  "eliminate_common", "fuse",
          "fold_scales",   "skip_padding",    "fold_concats",     "choose_layouts",
          "alias_views",   "reuse_inputs",    "split_domains",    "auto_schedule",
          "pack_weights",  "partition_loops", "clip_loops",       "unroll_loops",
          "shorten_tails", "reuse_arena"};
}

Compilation run_pipeline(const Graph& source, const Options& options) {
  const Switches on(options.disable);
  const Machine machine = codegen::find_machine(options.cpu);
  const int threads = thread_count(options.threads);
  verify(source);

  Graph graph = isolate_reductions(source);
  if (on("compose_views")) graph = compose_views(graph);
  if (on("fold_constants")) graph = fold_constants(graph, evaluate_constants);
  if (on("eliminate_common")) graph = eliminate_common(graph);
  if (on("fuse")) graph = fuse(graph);
  if (on("fold_scales") && on("fold_constants")) {
    graph = fold_constants(fold_scales(graph), evaluate_constants);
  }
  if (on("skip_padding")) graph = skip_padding(graph);
  if (on("fold_concats")) graph = fold_concats(graph);
  graph = separate_outputs(graph);

  const Layouts layouts = on("choose_layouts") ? choose_layouts(graph) : Layouts();
  GroupedProgram grouped = form_groups(graph, place_tensors(graph, layouts, on("alias_views")));
  if (on("reuse_inputs")) grouped = reuse_inputs(std::move(grouped), {});
  if (on("split_domains")) grouped = split_domains(std::move(grouped));
  grouped = drop_self_copies(std::move(grouped));

  std::optional<ScheduleOptions> automatic;
  if (on("auto_schedule")) automatic = {machine, threads, on("pack_weights")};
  std::vector<LoweredGroup> lowered = lower_groups(grouped.groups, automatic);
  if (on("pack_weights")) lowered = pack_weights(std::move(lowered), evaluate_constants);

  Program program = outline_kernels(lowered, threads);
  program.inputs = std::move(grouped.inputs);
  program.outputs = std::move(grouped.outputs);
  for (Kernel& kernel : program.kernels) {
    if (on("partition_loops")) kernel.body = partition_loops(kernel.body);
    if (on("clip_loops")) kernel.body = clip_loops(kernel.body);
    if (on("unroll_loops")) kernel.body = unroll_loops(kernel.body);
    if (on("shorten_tails")) kernel.body = shorten_tails(kernel.body);
    kernel = distribute_tasks(std::move(kernel));
  }
  program = plan_arena(std::move(program), on("reuse_arena"));
  verify(program);
  verify_plan(program);
  return {machine, threads, std::move(graph), std::move(program)};
}

}  // namespace plait
