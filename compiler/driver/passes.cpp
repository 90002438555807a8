// Every pass, in the order that they run.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "job.h"
#include "plait/ir/error.h"
#include "plait/ir/interrupt.h"
#include "plait/ir/verify.h"
#include "plait/passes/accelerator.h"
#include "plait/passes/graph.h"
#include "plait/passes/memory.h"
#include "plait/passes/packing.h"
#include "plait/passes/streaming.h"

namespace plait {
namespace {

enum class Kind : uint8_t {
  Required,
  Optional,
  Evaluates,  // Optional, and works out constants.
};
using enum Kind;

struct Pass {
  std::string_view name;
  Kind kind = Optional;
  /// With none, it is a choice within the next pass, which asks whether it is on.
  void (*run)(Job&) = nullptr;
  /// A pass that has to come earlier, though it may be off.
  std::string_view after;
  bool (*applies)(const Job&) = nullptr;
};

template <Graph (*rewrite)(const Graph&)>
void on_graph(Job& job) {
  job.graph = rewrite(job.graph);
}

template <GroupedProgram (*rewrite)(GroupedProgram)>
void on_nests(Job& job) {
  job.grouped = rewrite(std::move(job.grouped));
}

template <Stmt (*rewrite)(const Stmt&)>
void on_kernels(Job& job) {
  for (Kernel& kernel : job.result.program.kernels) kernel.body = rewrite(kernel.body);
}

// A pass works out the constants that it made, whether or not fold_constants does the graph's own.
void fold_into(Job& job, const Graph& rewritten) {
  job.graph =
      fold_constants(rewritten, job.evaluate, job.is_on("fold_constants") ? Graph{} : job.graph);
}

bool is_llvm(const Job& job) { return job.options.target == Target::Llvm; }
bool saves_ram(const Job& job) { return job.goal() == Goal::Ram; }
// C may be for a chip that has no memory to spare, and no float unit, whatever its name.
bool may_grow_weights(const Job& job) { return is_llvm(job) && !saves_ram(job); }

std::optional<ScheduleOptions> scheduling(const Job& job) {
  if (!job.is_on("auto_schedule")) return std::nullopt;
  return ScheduleOptions{job.machine(),
                         job.result.threads,
                         job.is_on("pack_weights"),
                         is_llvm(job),
                         is_llvm(job) && job.is_on("add_prefetches"),
                         job.options.runner_up};
}

// The later passes see a step's nests inside its scan's loop.
GroupedProgram compile_step(const Graph& step, const std::string& prefix, Job& outer) {
  const Options& given = outer.options;
  Options options{.target = given.target,
                  .disable = given.disable,
                  .ram_limit = given.ram_limit,
                  .schedules = given.schedules};
  options.disable.emplace_back("interleave_strips");
  Job job{.source = step,
          .options = options,
          .result = {outer.machine(), outer.result.threads},
          .prefix = prefix};
  run_passes(job, "isolate_reductions", "drop_self_copies");
  std::ranges::move(job.result.intermediates, std::back_inserter(outer.result.intermediates));
  return std::move(job.grouped);
}

// Emitted C gives the same bytes on every chip, and an accelerator has no floats to rescale with.
bool avoids_floats(const Job& job) { return !is_llvm(job) || job.options.accelerator; }

bool wants_signed(const Job& job) {
  const auto& device = job.options.accelerator;
  if (!device) return job.machine().dot_unit != DotUnit::None;
  return std::ranges::none_of(device->primitives, [](const auto& primitive) {
    return std::ranges::any_of(primitive.operands, [](const auto& operand) {
      return operand.role == accelerator::Role::Tensor && is_unsigned(operand.symbol->dtype);
    });
  });
}

void run_sum_in_integers(Job& job) { job.graph = sum_in_integers(job.graph, avoids_floats(job)); }
void run_unpacking(Job& job) { job.graph = inline_unpacking(job.graph, may_grow_weights(job)); }

// A requantization that changes nothing becomes a view.
void run_rescaling(Job& job) {
  const Graph integers = rescale_in_integers(job.graph, job.evaluate);
  job.graph = job.is_on("compose_views") ? compose_views(integers) : integers;
}

void run_make_signed(Job& job) {
  const auto& device = job.options.accelerator;
  fold_into(job, device ? make_signed(job.graph, *device) : make_signed(job.graph));
}

void run_offload(Job& job) {
  Offloaded offloaded =
      offload(job.graph, *job.options.accelerator, job.evaluate, job.offloading());
  job.graph = job.is_on("compose_views") ? compose_views(offloaded.graph) : offloaded.graph;
  job.result.near_misses = std::move(offloaded.near_misses);
  job.result.offloaded_macs = offloaded.macs;
  job.result.scratchpad = std::move(offloaded.scratchpad);
}

void run_sinking(Job& job) {
  const Graph sunk = sink_into_steps(job.graph);
  fold_into(job, job.is_on("compose_views") ? compose_views(sunk) : sunk);
}

void run_narrow_products(Job& job) {
  // A microcontroller's scheduler takes bytes as they are.
  if (job.machine().dot_tiles.lanes != 0) return;
  fold_into(job, fill_dot_products(job.graph, job.machine().vector_dot));
  const Graph narrow = narrow_products(job.graph, job.machine().vector_dot);
  fold_into(job, job.is_on("fuse") ? fuse(narrow) : narrow);
}

void run_fold_zero_points(Job& job) {
  const Machine& machine = job.machine();
  const bool multiplies_bytes =
      machine.dot_unit != DotUnit::None || machine.vector_dot >= VectorDot::MixedBytes;
  fold_into(job, fold_zero_points(job.graph, multiplies_bytes));
}

void run_winograd(Job& job) {
  fold_into(job, winograd(job.graph, job.machine(), constant_bytes(job.source), job.evaluate));
}

void run_recompute(Job& job) {
  job.graph = recompute(job.graph, job.machine(), job.result.intermediates);
}

// A schedule by hand was written for packed operands only if it names some.
bool may_pack(const Job& job) {
  const Schedules& by_hand = job.options.schedules;
  const auto is_packed = [](const auto& entry) {
    return entry.first.find(kPackedSuffix) != std::string::npos;
  };
  return may_grow_weights(job) && job.is_on("auto_schedule") && job.is_on("choose_layouts") &&
         job.prefix.empty() && (by_hand.empty() || std::ranges::any_of(by_hand, is_packed));
}

void run_packing(Job& job) {
  ScheduleOptions options = scheduling(job).value_or(ScheduleOptions());
  options.runner_up = 0;
  LaidOutGraph packed = pack_operands(job.graph, job.layouts, options);
  job.graph = std::move(packed.graph);
  job.layouts = std::move(packed.layouts);
}

void run_fusion(Job& job) {
  job.names = LayerNames(job.graph, job.prefix);
  const FusionOptions options{
      .machine = job.machine(),
      .goal = job.goal(),
      .threads = job.is_on("auto_schedule") ? job.result.threads : 1,
      .chains_for_cycles = job.is_on("form_chains"),
      .chains_for_ram = job.is_on("interleave_strips"),
      .io_in_arena = job.options.io_in_arena,
      .needs = saves_ram(job) && job.is_on("interleave_strips") ? measure_needs(job) : Needs(),
      .by_hand = place_by_hand(job.graph, job.names, job.options.schedules)};
  const auto [plans, best] = plan_fusion(job.graph, job.layouts, options);
  job.chains = plans[job.options.ram_limit ? first_that_fits(job, plans) : best];
  std::ranges::move(list_intermediates(job.graph, job.layouts, options, job.chains),
                    std::back_inserter(job.result.intermediates));
}

void run_placement(Job& job) {
  job.places =
      place_tensors(job.graph, with_windows(job.layouts, job.chains), job.is_on("alias_views"));
}

void run_form_groups(Job& job) {
  job.grouped = form_groups(job.graph, job.places, job.chains, job.names,
                            [&](const Graph& step, const std::string& prefix) {
                              return compile_step(step, prefix, job);
                            });
}

void run_move_ports(Job& job) {
  job.grouped = move_ports_to_arena(std::move(job.grouped), job.source.initial_state.size());
}

// A run that outgrows a bound is tried again, on the same inputs.
void run_reuse_inputs(Job& job) {
  const SizeTable& table = job.source.sizes;
  const bool may_repeat = table.sizes.size() > table.given;
  job.grouped =
      reuse_inputs(job.grouped, may_repeat ? std::vector<std::string>() : job.options.donate);
}

void run_lowering(Job& job) {
  ByHand by_hand{job.options.schedules};
  if (const auto& accelerator = job.options.accelerator) {
    by_hand.tensorize = [&](const InnerLoops& loops, const std::string& primitive) {
      return tensorize(loops, *accelerator, primitive, job.evaluate);
    };
  }
  LoweredProgram loops = lower_groups(job.grouped.groups, scheduling(job), by_hand);
  job.lowered = std::move(loops.groups);
  job.result.schedule = std::move(loops.schedule);
  job.result.offloaded_macs += loops.tensorized_macs;
}

void run_pack_weights(Job& job) {
  PackedGroups packed = pack_weights(std::move(job.lowered), job.evaluate, job.machine().dot_unit);
  job.lowered = std::move(packed.groups);
  job.result.packings = std::move(packed.packings);
}

void run_outlining(Job& job) {
  Program& program = job.result.program;
  program = outline_kernels(job.lowered, job.machine(), job.result.threads, job.source.sizes);
  program.inputs = std::move(job.grouped.inputs);
  program.outputs = std::move(job.grouped.outputs);
}

// C takes far longer to compile, and may be for a chip with little flash.
void run_versioning(Job& job) {
  for (Kernel& kernel : job.result.program.kernels)
    kernel.body = version_tiles(kernel.body, is_llvm(job) ? 48 : 4);
}

void run_prefetches(Job& job) {
  for (Kernel& kernel : job.result.program.kernels)
    kernel.body = place_prefetches(kernel.body, job.machine());
}

void run_distribution(Job& job) {
  for (Kernel& kernel : job.result.program.kernels) kernel = distribute_tasks(std::move(kernel));
}

void run_overlapping(Job& job) {
  job.result.program = overlap_calls(std::move(job.result.program));
}

void run_plan_arena(Job& job) {
  Program& program = job.result.program;
  program = plan_arena(std::move(program),
                       {job.is_on("reuse_arena"), job.is_on("overlap_outputs"), saves_ram(job)});
}

void describe_ports(Job& job) {
  Program& program = job.result.program;
  const Graph& source = job.source;
  program.initial_state = source.initial_state;
  const std::unordered_map<Buffer, int64_t> alignments = invoked_buffers(program);
  for (std::vector<Port>* ports : {&program.inputs, &program.outputs}) {
    for (Port& port : *ports) {
      const auto needed = alignments.find(port.place.buffer);
      if (needed != alignments.end() && port.place.offset == 0) port.alignment = needed->second;
    }
  }
  for (size_t i = 0; i < source.inputs.size(); ++i) {
    program.inputs[i].quantization = source.inputs[i]->quantization;
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const Tensor& output = source.outputs[source.size_slots.size() + i].tensor;
    program.outputs[i].quantization = output->quantization;
    program.outputs[i].delay = delay_of(output);
  }
}

// clang-format off
constexpr auto kPasses = std::to_array<Pass>({
    {"verify_graph",        Required,  [](Job& j) { verify(j.source); }},

    // Simplify the graph, and offload.
    {"isolate_reductions",  Required,  [](Job& j) { j.graph = isolate_reductions(j.source); }},
    {"feed_by_rows",        Required,  on_graph<feed_by_rows>, "",
                                       [](const Job& j) { return j.options.input_by_rows; }},
    {"compose_views",       Optional,  on_graph<compose_views>, "isolate_reductions"},
    {"append_in_place",     Optional,  on_graph<append_in_place>, "compose_views"},
    {"widen_scatters",      Required,  on_graph<widen_scatters>},
    {"sum_in_integers",     Optional,  run_sum_in_integers},
    {"inline_unpacking",    Optional,  run_unpacking, "sum_in_integers",
                                       [](const Job& j) { return !j.options.accelerator; }},
    {"fold_constants",      Evaluates, [](Job& j) { fold_into(j, j.graph); }, "sum_in_integers"},
    {"rescale_in_integers", Evaluates, run_rescaling, "fold_constants", avoids_floats},
    {"make_signed",         Evaluates, run_make_signed, "rescale_in_integers", wants_signed},
    {"offload",             Evaluates, run_offload, "fold_constants",
                                       [](const Job& j) { return !!j.options.accelerator; }},
    {"widen_means",         Required,  on_graph<widen_means>, "fold_constants"},
    {"eliminate_common",    Optional,  on_graph<eliminate_common>},
    {"hoist_scales",        Optional,  on_graph<hoist_scales>, "fold_constants"},
    {"keep_last_states",    Optional,  on_graph<keep_last_states>, "compose_views"},
    {"sink_into_steps",     Evaluates, run_sinking, "compose_views", saves_ram},

    // Inline.
    {"fuse",                Optional,  on_graph<fuse>, "widen_means"},
    {"recompute",           Optional,  run_recompute, "fuse"},
    {"defer_softmax",       Optional,  on_graph<defer_softmax>, "fuse"},

    // Rewrite the sums of products.
    {"fold_channels",       Evaluates, [](Job& j) { fold_into(j, fold_channels(j.graph)); }},
    {"fold_requantization", Evaluates, [](Job& j) { fold_into(j, fold_requantization(j.graph)); }},
    {"fold_scales",         Evaluates,
                            [](Job& j) { fold_into(j, fold_scales(j.graph, j.evaluate)); }},
    {"centre_weights",      Evaluates, [](Job& j) { fold_into(j, centre_weights(j.graph)); }},
    {"narrow_products",     Evaluates, run_narrow_products, "", may_grow_weights},
    {"fold_zero_points",    Evaluates, run_fold_zero_points, "narrow_products"},
    {"winograd",            Evaluates, run_winograd, "fold_scales", may_grow_weights},
    {"flush_weights",       Optional,  on_graph<flush_weights>, "winograd"},
    {"skip_padding",        Optional,  on_graph<skip_padding>, "fold_zero_points"},
    {"sum_in_blocks",       Optional,  on_graph<sum_in_blocks>, "skip_padding", is_llvm},
    {"fold_concats",        Optional,  on_graph<fold_concats>},
    {"separate_outputs",    Required,  on_graph<separate_outputs>, "fold_concats"},

    // Decide what is stored, and where.
    {"choose_layouts",      Optional,  [](Job& j) { j.layouts = choose_layouts(j.graph); }},
    {"pack_operands",       Optional,  run_packing, "choose_layouts", may_pack},
    {"form_chains"},
    {"interleave_strips"},
    {"plan_fusion",         Required,  run_fusion, "choose_layouts"},
    {"alias_views"},
    {"place_tensors",       Required,  run_placement, "plan_fusion"},
    {"form_groups",         Required,  run_form_groups, "place_tensors"},

    // Rewrite the nests.
    {"move_ports_to_arena", Required,  run_move_ports, "",
                                       [](const Job& j) { return j.options.io_in_arena; }},
    {"reuse_inputs",        Optional,
                            run_reuse_inputs},
    {"split_branches",      Required,  on_nests<split_branches>},
    {"split_domains",       Optional,  on_nests<split_domains>, "reuse_inputs"},
    {"split_single_rows",   Optional,  on_nests<split_single_rows>, "split_domains"},
    {"drop_self_copies",    Required,  on_nests<drop_self_copies>, "split_domains"},

    // Build the loops.
    {"auto_schedule"},
    {"add_prefetches"},
    {"schedule_and_lower",  Required,  run_lowering, "split_branches"},
    {"pack_weights",        Evaluates, run_pack_weights},
    {"outline_kernels",     Required,  run_outlining, "pack_weights"},

    // Rewrite the loops.
    {"partition_loops",     Optional,  on_kernels<partition_loops>},
    {"version_tiles",       Optional,  run_versioning, "partition_loops"},
    {"clip_loops",          Optional,  on_kernels<clip_loops>, "version_tiles"},
    {"place_prefetches",    Required,  run_prefetches, "clip_loops"},
    {"unroll_loops",        Optional,  on_kernels<unroll_loops>, "place_prefetches"},
    {"shorten_tails",       Optional,  on_kernels<shorten_tails>, "unroll_loops"},
    {"distribute_tasks",    Required,  run_distribution, "partition_loops"},
    {"overlap_calls",       Optional,  run_overlapping, "distribute_tasks",
                                       [](const Job& j) { return !!j.options.accelerator; }},

    // Plan the memory, and check everything.
    {"reuse_arena"},
    {"overlap_outputs"},
    {"plan_arena",          Required,  run_plan_arena, "distribute_tasks"},
    {"describe_ports",      Required,  describe_ports},
    {"verify_program",      Required,  [](Job& j) { verify(j.result.program); }},
    {"verify_plan",         Required,  [](Job& j) { verify_plan(j.result.program); }},
});
// clang-format on

constexpr const Pass* find_pass(std::string_view name) {
  return std::ranges::find(kPasses, name, &Pass::name);
}

static_assert(std::ranges::all_of(kPasses, [](const Pass& pass) {
  return pass.after.empty() || find_pass(pass.after) < &pass;
}));

// Checks the latest form that the job has reached.
void verify_after(const Pass& pass, const Job& job) try {
  if (&pass >= find_pass("outline_kernels")) {
    for (const Kernel& kernel : job.result.program.kernels) verify(kernel);
  } else if (&pass < find_pass("choose_layouts")) {
    verify(job.graph);
  } else if (&pass >= find_pass("form_groups")) {
    verify(job.grouped);
  }
} catch (const std::exception& error) {
  throw InternalError(fmt::format("after {}: {}", pass.name, error.what()));
}

template <class Test>
std::vector<std::string> names_where(const Test& test) {
  std::vector<std::string> names;
  for (const Pass& pass : kPasses) {
    if (test(pass.kind)) names.emplace_back(pass.name);
  }
  return names;
}

}  // namespace

bool Job::is_on(std::string_view pass) const {
  ensure(find_pass(pass) != kPasses.end(), "every pass is in the list");
  return std::ranges::count(options.disable, pass) == 0;
}

void run_passes(Job& job, std::string_view first, std::string_view last) {
  static const bool kVerifiesEach = std::getenv("PLAIT_VERIFY_PASSES") != nullptr;
  for (const Pass& pass : std::span(first.empty() ? kPasses.begin() : find_pass(first),
                                    last.empty() ? kPasses.end() : find_pass(last) + 1)) {
    if (!pass.run || !job.is_on(pass.name) || (pass.applies && !pass.applies(job))) continue;
    poll_interrupt();
    job.observer ? job.observer(pass.name, [&] { pass.run(job); }) : pass.run(job);
    if (kVerifiesEach) verify_after(pass, job);
  }
}

std::vector<std::string> pass_names() {
  return names_where([](Kind kind) { return kind != Required; });
}

std::vector<std::string> evaluating_passes() {
  return names_where([](Kind kind) { return kind == Evaluates; });
}

void check_pass_names(const std::vector<std::string>& names) {
  const std::vector<std::string> known = pass_names();
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    fail(ErrorKind::Value, "received the pass '{}', expected one of {}", name,
         fmt::join(known, ", "));
  }
}

}  // namespace plait
