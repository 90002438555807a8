#include "plait/driver/saved_code.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "module_state.h"
#include "plait/codegen/llvm.h"
#include "plait/ir/error.h"
#include "plait/runtime/executable.h"

namespace plait {
namespace {

struct Contents {
  Machine machine;
  int threads = 1;
  Report report;
  std::string graph, schedule;
  /// The program twice: parsing the kernels' bodies would take longer than all the rest of a load.
  std::string outline, program;
  std::vector<std::string> objects;
};

// Binding every member, these stop compiling when a struct gains one.
auto fields(Machine& machine) {
  // The last seven serve only the passes.
  auto& [triple, cpu, features, bytes, registers, vector_dot, dot_unit, tiles, caches, costs, goal,
         flash, timings, has_long_multiply] = machine;
  return std::tie(triple, cpu, features, bytes, registers, vector_dot, dot_unit);
}

auto fields(Report::KernelEntry& kernel) {
  auto& [name, ops, device] = kernel;
  return std::tie(name, ops, device);
}

auto fields(Report::CopyEntry& copy) {
  auto& [op, bytes, reason, kernel] = copy;
  return std::tie(op, bytes, reason, kernel);
}

auto fields(NearMiss& miss) {
  auto& [tensor, op, primitive, reason] = miss;
  return std::tie(tensor, op, primitive, reason);
}

auto fields(Report& report) {
  auto& [kernels, copies, copied, packed, arena, peak, weights, macs, offloaded, dma, misses] =
      report;
  return std::tie(kernels, copies, copied, packed, arena, peak, weights, macs, offloaded, dma,
                  misses);
}

auto fields(Contents& contents) {
  auto& [machine, threads, report, graph, schedule, outline, program, objects] = contents;
  return std::tie(machine, threads, report, graph, schedule, outline, program, objects);
}

/// Writes `value` or reads it, as `copy(address, bytes)` does.
template <class Copy, class Value>
void transfer(const Copy& copy, Value& value) {
  if constexpr (std::is_scalar_v<Value>) {
    copy(&value, sizeof value);
  } else if constexpr (requires { value.has_value(); }) {
    bool is_present = value.has_value();
    transfer(copy, is_present);
    if (is_present) transfer(copy, value ? *value : value.emplace());
  } else if constexpr (requires { value.resize(0); }) {
    uint64_t size = value.size();
    transfer(copy, size);
    value.resize(size);
    if constexpr (std::is_same_v<Value, std::string>) {
      copy(value.data(), size);
    } else {
      for (auto& item : value) transfer(copy, item);
    }
  } else {
    std::apply([&](auto&... field) { (transfer(copy, field), ...); }, fields(value));
  }
}

/// Fewer threads can run the same code. More would find too few tasks, and no scratch of their own.
int threads_here(int compiled_for) {
  const int cpus = std::min(runtime::available_cpus(), runtime::kMaxThreads);
  if (cpus > compiled_for) {
    fail(ErrorKind::Unsupported,
         "this machine has {} CPUs and its code was made for {}; a module that is compiled with "
         "`threads` keeps its code",
         cpus, compiled_for);
  }
  return cpus;
}

Program without_bodies(Program program) {
  for (Kernel& kernel : program.kernels) kernel.body = block({});
  return program;
}

}  // namespace

std::optional<SavedCode> SavedCode::of(const Module& module) {
  const Module::State& state = *module.state_;
  if (!state.objects) return std::nullopt;
  StoredText whole = store_text(state.program);
  Contents contents{state.machine,         state.threads,
                    state.report,          state.graph_text,
                    state.schedule,        store_text(without_bodies(state.program)).text,
                    std::move(whole.text), *state.objects};
  SavedCode saved{.weights = std::move(whole.arrays)};
  transfer([&](void* from, size_t size) { saved.bytes.append(static_cast<char*>(from), size); },
           contents);
  return saved;
}

Module SavedCode::restore(bool has_default_threads) const {
  Contents contents;
  std::string_view rest = bytes;
  transfer(
      [&](void* to, size_t size) {
        ensure(size <= rest.size(), "saved code is whole");
        std::memcpy(to, rest.data(), size);
        rest.remove_prefix(size);
      },
      contents);
  codegen::require_runnable(contents.machine);

  auto state = std::make_shared<Module::State>();
  state->machine = std::move(contents.machine);
  state->threads = contents.threads;
  if (has_default_threads) state->threads = threads_here(contents.threads);
  state->report = std::move(contents.report);
  state->graph_text = std::move(contents.graph);
  state->schedule = std::move(contents.schedule);
  state->program = restore_program({std::move(contents.outline), weights});
  state->unparsed = {std::move(contents.program), weights};
  state->runner = load_with_llvm(state->program, contents.objects, state->threads);
  state->describe_ports();
  Module module;
  module.state_ = std::move(state);
  return module;
}

}  // namespace plait
