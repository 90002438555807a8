// Runs the passes once, or for a RAM limit as often as it takes to find a plan that fits.
#include "plait/driver/pipeline.h"

#include <fmt/format.h>

#include <algorithm>

#include "job.h"
#include "plait/codegen/llvm.h"
#include "plait/driver/report.h"
#include "plait/ir/error.h"
#include "plait/passes/accelerator.h"
#include "plait/runtime/executable.h"
#include "plait/target/chips.h"

namespace plait {
namespace {

void check_donations(const Graph& graph, const std::vector<std::string>& donated) {
  std::vector<std::string> names;
  names.reserve(graph.inputs.size());
  for (const Tensor& input : graph.inputs) names.push_back(input->name);
  names.resize(names.size() - graph.initial_state.size());
  for (const std::string& name : donated) {
    if (std::ranges::count(names, name) > 0) continue;
    fail(ErrorKind::Value, "received '{}' to donate, expected one of the inputs: {}", name,
         fmt::join(names, ", "));
  }
}

int thread_count(int requested) {
  using runtime::kMaxThreads;
  if (requested < 0 || requested > kMaxThreads) {
    fail(ErrorKind::Value, "received {} threads, expected 1 to {}", requested, kMaxThreads);
  }
  return requested > 0 ? requested : std::min(runtime::available_cpus(), kMaxThreads);
}

// For a program that is only measured, the weights' sizes are enough.
std::vector<Array> leave_blank(const Graph& graph) {
  std::vector<Array> arrays;
  arrays.reserve(graph.outputs.size());
  for (const auto& [name, tensor] : graph.outputs) {
    arrays.push_back(Array::allocate(tensor->dtype, tensor->shape));
  }
  return arrays;
}

// Each generator has its own way to multiply bytes.
Machine machine_for(const Options& options) {
  Machine machine = codegen::find_machine(options.cpu);
  if (options.target == Target::C) {
    machine.vector_dot = VectorDot::None;
    return options.cpu == "generic" ? for_any_chip(machine) : machine;
  }
  if (codegen::has_back_end(machine)) machine.dot_unit = DotUnit::None;
  return machine;
}

bool fits(const Compilation& compilation, const Options& options) {
  return compilation.program.arena_bytes <= options.ram_limit.value_or(INT64_MAX);
}

Compilation run_once(const Graph& source, const Options& options, const PassObserver& observer) {
  check_pass_names(options.disable);
  Job job{source, options, {machine_for(options), thread_count(options.threads)}, observer};
  Compilation& result = job.result;

  if (options.accelerator) result.near_misses.emplace();
  check_donations(source, options.donate);
  run_passes(job);
  if (options.no_copies && fits(result, options)) refuse_copies(make_report(source, result));
  result.fused = std::move(job.graph);
  return std::move(result);
}

// Nothing if it is refused, since a schedule by hand or no_copies may suit only a tighter plan.
std::optional<Compilation> run_unlimited(const Graph& source, Options options,
                                         const PassObserver& observer) try {
  options.ram_limit.reset();
  return run_once(source, options, observer);
} catch (const Error&) {
  if (options.schedules.empty() && !options.no_copies) throw;
  return std::nullopt;
}

// A limit turns off the passes that usually cost memory, but they can save it too. So the plan
// without one, which is the fastest, competes. A microcontroller's is among the planner's anyway,
// unless it unfolds windows for an accelerator. If none fits, `smallest` falls to the least arena.
std::optional<Compilation> run_limited(const Graph& source, const Options& options,
                                       const PassObserver& observer, int64_t& smallest) {
  if (codegen::find_machine(options.cpu).goal == Goal::Cycles || options.accelerator) {
    if (auto fastest = run_unlimited(source, options, observer)) {
      if (fits(*fastest, options)) return fastest;
      smallest = std::min(smallest, fastest->program.arena_bytes);
    }
  }
  try {
    Compilation tight = run_once(source, options, observer);
    if (fits(tight, options)) return tight;
    smallest = std::min(smallest, tight.program.arena_bytes);
  } catch (const Error& error) {
    // A schedule by hand may suit only the other plan.
    if (smallest == INT64_MAX || error.kind() == ErrorKind::Copy) throw;
  }
  return std::nullopt;
}

}  // namespace

Needs measure_needs(const Job& job) {
  Options automatic = job.options;
  automatic.schedules.clear();
  Job trial{.source = job.source,
            .options = automatic,
            .result = {job.machine(), job.result.threads},
            .evaluate = leave_blank,
            .graph = job.graph,
            .layouts = job.layouts,
            .names = job.names};
  run_passes(trial, "place_tensors", "distribute_tasks");
  return measure_needs(trial.grouped.groups, trial.result.program, job.is_on("overlap_outputs"));
}

// The planner only estimates what a chain needs, and what is lost between buffers.
size_t first_that_fits(const Job& job, const std::vector<std::vector<Chain>>& plans) {
  size_t closest = 0;
  int64_t smallest = INT64_MAX;
  for (size_t i = 0; i < plans.size() && plans.size() > 1; ++i) {
    Job trial = job;
    trial.observer = {};
    trial.chains = plans[i];
    // A step by hand may look at the weights' values.
    if (job.options.schedules.empty()) trial.evaluate = leave_blank;
    try {
      run_passes(trial, "place_tensors", "plan_arena");
    } catch (const Error&) {
      if (job.options.schedules.empty()) throw;
      continue;  // A schedule by hand suits only the plan that it was written for.
    }
    if (fits(trial.result, job.options)) return i;
    if (trial.result.program.arena_bytes >= smallest) continue;
    closest = i;
    smallest = trial.result.program.arena_bytes;
  }
  return closest;
}

Graph with_bounds(const Graph& graph, const Options& options) {
  if (!options.runtime.empty() && (options.input_by_rows || options.self_test)) {
    fail(ErrorKind::Unsupported,
         "received {} for the target '{}', expected it only for 'c' or 'llvm'",
         options.self_test ? "self_test" : "input_by_rows", options.runtime);
  }
  Graph bound = bind_sizes(graph, options.bounds, options.seed);
  if (!bound.sizes.empty() && (options.accelerator || !options.runtime.empty())) {
    const std::string& name = bound.sizes.sizes[0].name();
    throw NotFreeError(
        fmt::format("{} takes {}", options.accelerator ? "an accelerator" : options.runtime,
                    name == draw_number().name()
                        ? "no random operators"
                        : fmt::format("only fixed shapes, and '{}' is free", name)),
        bound.sizes.sizes);
  }
  return bound;
}

Graph with_checked_calls(const Graph& source, const Options& options) {
  ensure(options.accelerator != nullptr, "there are calls to check");
  const Graph bound = with_bounds(source, options);
  Job job{bound, options, {machine_for(options)}};
  run_passes(job, {}, "make_signed");
  return calls_and_meanings(job.graph, *options.accelerator, job.evaluate, job.offloading());
}

Compilation run_pipeline(const Graph& source, const Options& options,
                         const PassObserver& observer) {
  if (!options.ram_limit) return run_once(source, options, observer);
  int64_t smallest = INT64_MAX;
  if (auto fitting = run_limited(source, options, observer, smallest)) return std::move(*fitting);
  const int64_t with_calls = smallest;
  // A call needs its operands whole, where the CPU's chains can make do with a few rows.
  if (options.accelerator && options.schedules.empty()) {
    const NearMiss miss{
        "every layer", "", options.accelerator->device->name,
        fmt::format("its calls need an arena of {} bytes, which is over the RAM limit of {}",
                    with_calls, *options.ram_limit)};
    Options alone = options;
    alone.accelerator = nullptr;
    if (auto fitting = run_limited(source, alone, observer, smallest)) {
      fitting->near_misses = {{miss}};
      return std::move(*fitting);
    }
  }
  fail(
      ErrorKind::Value,
      "the model does not fit in the RAM limit of {} bytes: the smallest arena that Plait can plan "
      "for it is {} bytes{}",
      *options.ram_limit, smallest,
      smallest < with_calls
          ? fmt::format(" on the CPU alone, and {} with the accelerator", with_calls)
          : "");
}

}  // namespace plait
