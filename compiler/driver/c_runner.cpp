// Builds a program's C as a shared library, and calls it through the interface that users have.
#include <array>

#include "plait/codegen/c.h"
#include "plait/ir/error.h"
#include "plait/runtime/executable.h"
#include "runner.h"
#include "shared_library.h"

namespace plait {
namespace {

// As in the header that c_header writes.
using Tasks = int(void* closure, int64_t begin, int64_t end, int64_t worker);
// Its context has only pointers: the arena, then with threads two for the pool, then any sizes.
using Context = std::array<const void*, 4>;
// The first argument is the arena, or else the context.
using Entry = int(void*, const void* const* inputs, void* const* outputs);

struct Job {
  Tasks* tasks;
  void* closure;
};

int32_t run_job(void* const* arguments, int64_t begin, int64_t end, int64_t worker) {
  const Job& job = *static_cast<const Job*>(arguments[0]);
  return job.tasks(job.closure, begin, end, worker);
}

// Hands the tasks to the runtime as a program of one launch. `threads` points to their number.
int parallel_for(void* threads, Tasks* tasks, void* closure, int64_t count) {
  thread_local runtime::Executable single{{{run_job, 1, {{runtime::Location::Base::Input}}}}};
  single.threads = *static_cast<const int*>(threads);
  single.launches[0].tasks = count;
  const Job job{tasks, closure};
  const std::array<const void*, 1> inputs{&job};
  return runtime::run(single, inputs, {}) ? 1 : 0;
}

}  // namespace

Runner load_as_c(const Program& program, int threads, bool is_native) {
  // A Module keeps the state itself, and passes it as ports like any others.
  Program stateless = program;
  stateless.initial_state.clear();
  const SharedLibrary library(
      codegen::c_source(stateless, Machine(), "net", threads, codegen::Header::Embedded),
      extern_functions(program.kernels), is_native);
  const bool has_context = threads > 1 || !program.sizes.empty();
  auto* entry = reinterpret_cast<Entry*>(library.find(has_context ? "net_run_with" : "net_run"));
  return [library, entry, threads, has_context, arena = runtime::Arena(program.arena_bytes)](
             std::span<const void* const> inputs, std::span<void* const> outputs,
             std::span<double> seconds) {
    if (!seconds.empty()) fail(ErrorKind::Unsupported, "only the llvm target can be profiled");
    int pool = threads;
    void* const memory = arena.of_this_thread();
    Context context{memory, reinterpret_cast<const void*>(parallel_for), &pool};
    if (!inputs.empty()) context[threads > 1 ? 3 : 1] = inputs.back();
    const int step =
        entry(has_context ? static_cast<void*>(&context) : memory, inputs.data(), outputs.data());
    return step == 0 ? std::nullopt : std::optional<size_t>(step - 1);
  };
}

}  // namespace plait
