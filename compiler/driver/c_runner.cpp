// Builds a program's C as a shared library, and calls it through the interface that users have.
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <iterator>
#include <sstream>

#include "files.h"
#include "plait/codegen/c.h"
#include "plait/ir/error.h"
#include "plait/runtime/executable.h"
#include "runner.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// As in the header that c_header writes.
using Tasks = int(void* closure, int64_t begin, int64_t end, int64_t worker);
struct Context {
  void* arena;
  int (*parallel_for)(void* pool, Tasks* tasks, void* closure, int64_t count);
  void* pool;
};
// The first argument is the arena, or with threads the context.
using Entry = int(void*, const void* const* inputs, void* const* outputs);

// As in make, $CC may hold options after the program. Unlike there, no shell reads it.
std::vector<std::string> compiler_command() {
  const char* chosen = std::getenv("CC");
  std::istringstream words(chosen != nullptr ? chosen : "");
  std::vector<std::string> command(std::istream_iterator<std::string>(words), {});
  if (command.empty()) command.emplace_back("cc");
  return command;
}

std::string read_log(const fs::path& path) {
  constexpr size_t kMaxLines = 40;
  std::ifstream stream(path);
  std::string text, line;
  for (size_t count = 0; count < kMaxLines && std::getline(stream, line); ++count) {
    // Escaping leaves valid UTF-8 with no control characters.
    const std::string quoted = fmt::format("{:?}", line);
    text += "\n  " + quoted.substr(1, quoted.size() - 2);
  }
  return text;
}

void run_compiler(std::vector<std::string> command, const fs::path& log) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail(ErrorKind::Unsupported,
         "cannot run the C compiler {:?}: {}; install one, or name it in CC", command[0],
         std::generic_category().message(error));
  }
  // A process that ignores SIGCHLD learns no status. Loading the library then finds the failure.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0) return;
  fail(ErrorKind::Unsupported, "the C compiler {:?} {} {}{}", command[0],
       WIFEXITED(status) ? "failed with status" : "was ended by signal",
       WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), read_log(log));
}

[[noreturn]] void fail_to_load() {
  fail(ErrorKind::Unsupported, "cannot load what the C compiler built: {:?}",
       std::string_view(dlerror()));
}

std::shared_ptr<void> build_library(const std::string& source, bool is_native) try {
  const TemporaryFolder folder(fs::temp_directory_path());
  write_file(folder / "net.c", source);
  std::vector<std::string> command = compiler_command();
  if (is_native) command.emplace_back("-march=native");
  command.insert(command.end(), {"-std=c99", "-O2", "-fPIC", "-shared", "-o", folder / "net.so",
                                 folder / "net.c", "-lm"});
  run_compiler(std::move(command), folder / "log");
  void* library = dlopen((folder / "net.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail_to_load();
  return {library, dlclose};
} catch (const std::system_error& error) {
  fail(ErrorKind::Unsupported, "cannot build C in the temporary folder: {}",
       error.code().message());
}

void* arena_of_this_thread(int64_t bytes) {
  thread_local Array arena{DType::UInt8, {0}};
  if (bytes > arena.shape[0]) arena = Array::allocate(DType::UInt8, {bytes});
  return arena.data.get();
}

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
  const std::shared_ptr<void> library = build_library(
      codegen::c_source(program, DotUnit::None, "net", threads, codegen::Header::Embedded),
      is_native);
  auto* entry =
      reinterpret_cast<Entry*>(dlsym(library.get(), threads > 1 ? "net_run_with" : "net_run"));
  if (entry == nullptr) fail_to_load();
  return [library, entry, threads, bytes = program.arena_bytes](std::span<const void* const> inputs,
                                                                std::span<void* const> outputs,
                                                                std::span<double> seconds) {
    if (!seconds.empty()) fail(ErrorKind::Unsupported, "only the llvm target can be profiled");
    int pool = threads;
    Context context{arena_of_this_thread(bytes), parallel_for, &pool};
    const int step = entry(threads > 1 ? &context : context.arena, inputs.data(), outputs.data());
    return step == 0 ? std::nullopt : std::optional<size_t>(step - 1);
  };
}

}  // namespace plait
