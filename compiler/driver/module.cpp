#include "plait/driver/module.h"

#include <fmt/format.h>

#include <algorithm>

#include "deploy.h"
#include "module_state.h"
#include "plait/codegen/c.h"
#include "plait/codegen/llvm.h"
#include "plait/codegen/locator.h"
#include "plait/driver/pipeline.h"
#include "plait/ir/error.h"
#include "plait/ir/text.h"

namespace plait {

void Module::State::load_on_cpu(const Graph& graph, const Options& options) {
  Compilation compilation = run_pipeline(graph, options);
  machine = compilation.machine;
  graph_text = to_string(compilation.fused, Constants::Abridged);
  report = make_report(graph, compilation);
  schedule = std::move(compilation.schedule);
  program = std::move(compilation.program);
  compilation.fused = {};  // Frees the weights from before packing.
  packings = locate_weights(program, std::move(compilation.packings));
  // Evaluating constants packs nothing, and should not copy what it reads.
  if (options.target == Target::Llvm && std::ranges::count(options.disable, "pack_weights") == 0)
    gather_weights(program, packings, options.weight_store.get());

  threads = compilation.threads;
  has_device = !extern_functions(program.kernels).empty();
  if (options.target == Target::C) {
    // On AArch64, Clang's -march=native goes by the core's name, which may promise too much.
    const bool is_native = options.cpu == "native" && machine.triple.starts_with("x86_64");
    runner = load_as_c(program, threads, is_native);
    return;
  }
  codegen::require_runnable(machine);
  std::vector<std::string> code = codegen::compile_objects(program.kernels, machine);
  runner = load_with_llvm(program, code, threads);
  if (!has_device) objects = std::move(code);
}

void Module::State::load_on_runtime(const Graph& graph, const Options& options) {
  const Deployment deployment(graph, options);
  const Delegation& delegation = deployment.delegation();
  if (!deployment.uses_device()) {
    load_on_cpu(graph, options);
    report.near_misses = delegation.near_misses;
    return;
  }
  report = deployment.report();
  for (const auto* ports : {&delegation.inputs, &delegation.outputs}) {
    for (const auto& [port, edge] : *ports) {
      if (!edge) continue;
      report.copies.push_back(
          {"edge", port.bytes(),
           fmt::format("'{}' is the caller's array, and {} uses only its own memory", port.name,
                       options.runtime)});
      report.copied_bytes += port.bytes();
    }
  }
  if (options.no_copies) refuse_copies(report);
  machine = codegen::find_machine(options.cpu);
  codegen::require_runnable(machine);
  program = {deployment.inputs(), deployment.outputs()};
  for (const DevicePlan::Part& part : delegation.plan.parts) graph_text += to_string(part.subgraph);
  runner = load_stub(program, deployment.files("net"), options.include_dirs);
  has_device = is_stub = true;
}

void Module::State::describe_ports() {
  const auto count = std::ssize(program.initial_state);
  inputs.assign(program.inputs.begin(), program.inputs.end() - count);
  outputs.assign(program.outputs.begin(), program.outputs.end() - count);
  variables.assign(program.inputs.end() - count, program.inputs.end());
  aliases.resize(program.outputs.size());
  if (is_stub) return;
  const codegen::Locator locate(program);
  for (size_t i = 0; i < aliases.size(); ++i) {
    const auto [space, port, byte_offset] = locate(program.outputs[i].place);
    if (space == Space::Input) aliases[i] = {port, byte_offset};
  }
}

Module compile(const Graph& graph, const Options& options) {
  const Graph bound = with_bounds(graph, options);
  auto state = std::make_shared<Module::State>();
  options.runtime.empty() ? state->load_on_cpu(bound, options)
                          : state->load_on_runtime(bound, options);
  state->describe_ports();
  Module module;
  module.state_ = std::move(state);
  return module;
}

const std::vector<Port>& Module::inputs() const { return state_->inputs; }
const std::vector<Port>& Module::outputs() const { return state_->outputs; }
const std::vector<Port>& Module::state() const { return state_->variables; }
const std::vector<Array>& Module::initial_state() const { return state_->program.initial_state; }

const std::optional<Alias>& Module::alias(size_t output) const {
  return state_->aliases.at(output);
}

std::span<const Port> Module::next_state() const {
  return std::span(state_->program.outputs).last(state_->variables.size());
}
const SizeTable& Module::sizes() const { return state_->program.sizes; }
int64_t Module::next_draw_number() const { return state_->draws; }
void Module::set_next_draw_number(int64_t number) const { state_->draws = number; }
const Report& Module::report() const { return state_->report; }

const std::string& Module::schedule() const { return state_->schedule; }
int Module::threads() const { return state_->threads; }
const Machine& Module::machine() const { return state_->machine; }
std::vector<Work> Module::work() const { return count_work(state_->whole_program()); }

Graph Module::sharing_weights(const Graph& source) const {
  return view_packed_weights(source, state_->packings);
}

std::string Module::source(std::string_view stage) const {
  if (stage == "graph") return state_->graph_text;
  if (state_->is_stub) {
    fail(ErrorKind::Value, "received the stage '{}', expected graph, since a runtime runs it",
         stage);
  }
  const Program program = state_->whole_program();
  if (stage == "tir") return to_string(program, Constants::Abridged);
  if (stage == "llvm") return codegen::llvm_text(program.kernels, state_->machine);
  if (stage == "asm") return codegen::assembly_text(program.kernels, state_->machine);
  if (stage == "c") {
    return codegen::c_source(program, Machine(), "net", state_->threads, codegen::Header::Embedded);
  }
  fail(ErrorKind::Value, "received the stage '{}', expected graph, tir, llvm, asm or c", stage);
}

void Module::run(std::span<const void* const> inputs, std::span<void* const> outputs,
                 std::span<double> seconds) const {
  if (!sizes().empty())
    fail(ErrorKind::Value,
         "received no sizes, expected them for a module that has free dimensions");
  state_->run(inputs, outputs, nullptr, seconds);
}

void Module::run(std::span<const void* const> inputs, std::span<void* const> outputs,
                 RunSizes& sizes, std::span<double> seconds) const {
  if (this->sizes().empty()) return run(inputs, outputs, seconds);
  sizes.forget_computed();
  sizes.set_draw_number(state_->draws++);
  thread_local std::vector<const void*> all;
  all.assign(inputs.begin(), inputs.end());
  all.push_back(sizes.data());
  state_->run(all, outputs, &sizes, seconds);
}

void Module::State::run(std::span<const void* const> sources, std::span<void* const> destinations,
                        const RunSizes* sizes, std::span<double> seconds) const {
  const size_t given = sources.size() - (sizes != nullptr ? 1 : 0);
  if (given != program.inputs.size() || destinations.size() != program.outputs.size()) {
    fail(ErrorKind::Value, "received {} inputs and {} outputs, expected {} and {}", given,
         destinations.size(), program.inputs.size(), program.outputs.size());
  }
  ensure(seconds.empty() || seconds.size() == report.kernels.size(), "each call has a duration");
  std::unique_lock turn(device, std::defer_lock);
  if (has_device) turn.lock();
  if (const std::optional<size_t> failed = runner(sources, destinations, seconds)) {
    if (sizes != nullptr) sizes->blame();
    const Call& call = program.calls[*failed];
    if (std::ranges::count(call.ops, kSameSize) > 0) {
      fail(ErrorKind::Value,
           "the size '{}' is not what it was in the last run, and the state has it too; expected "
           "the "
           "same until the state is reset",
           call.tensor);
    }
    std::vector<std::string> names;
    for (const ExternFunction& function : extern_functions({&program.kernels[call.kernel], 1})) {
      names.push_back(function->name);
    }
    if (!names.empty()) {
      fail(ErrorKind::Device, "the accelerator '{}' failed in '{}' ({}), which calls {}",
           report.kernels[*failed].device, call.tensor, fmt::join(call.ops, ", "),
           fmt::join(names, ", "));
    }
    fail(ErrorKind::Index, "an index is out of range in '{}' ({})", call.tensor,
         fmt::join(call.ops, ", "));
  }
}

std::vector<Array> Module::run(const std::vector<Array>& inputs) const {
  const std::vector<Port>& ports = state_->inputs;
  if (inputs.size() != ports.size()) {
    fail(ErrorKind::Value, "received {} inputs, expected {}", inputs.size(), ports.size());
  }
  std::vector<const void*> sources;
  std::vector<Shape> shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Array& input = inputs[i];
    shapes.push_back(input.shape);
    if (input.dtype != ports[i].dtype ||
        (ports[i].free_dims.empty() && input.shape != ports[i].shape)) {
      fail(input.dtype != ports[i].dtype ? ErrorKind::Type : ErrorKind::Value,
           "input '{}': received {} of shape {}, expected {} of shape {}", ports[i].name,
           name_of(input.dtype), to_string(input.shape), name_of(ports[i].dtype),
           to_string(ports[i].dims()));
    }
    sources.push_back(input.data.get());
  }
  RunSizes lengths(sizes(), ports, shapes);
  std::vector<Array> results;
  std::vector<void*> destinations;
  for (const Port& port : outputs()) {
    const std::optional<Alias>& shared = alias(results.size());
    if (shared) {
      const std::shared_ptr<std::byte>& owner = inputs[shared->input].data;
      results.push_back({port.dtype, port.shape, {owner, owner.get() + shared->byte_offset}});
    } else {
      results.push_back(Array::allocate(port.dtype, lengths.shape_of(port.dims())));
    }
    destinations.push_back(results.back().data.get());
  }
  std::vector<Array> discarded;
  for (const Port& next : next_state()) {
    const Array& initial = initial_state()[discarded.size()];
    destinations.push_back(
        discarded.emplace_back(Array::allocate(next.dtype, next.shape)).data.get());
    if (next.is_appended)
      std::copy_n(initial.data.get(), initial.bytes(), discarded.back().data.get());
    sources.push_back(next.is_appended ? destinations.back() : initial.data.get());
  }
  run(sources, destinations, lengths);
  for (size_t i = 0; i < results.size(); ++i)
    results[i].shape = lengths.shape_of(outputs()[i].dims());
  return results;
}

}  // namespace plait
