#include "shared_library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iterator>
#include <sstream>
#include <thread>

#include "files.h"
#include "plait/ir/error.h"
#include "plait/ir/interrupt.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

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

// A process that ignores SIGCHLD learns no status. Loading the library then finds the failure.
int wait_for(pid_t child) {
  int status = 0;
  try {
    while (waitpid(child, &status, WNOHANG) == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      poll_interrupt();
    }
  } catch (...) {
    kill(-child, SIGTERM);
    waitpid(child, nullptr, 0);
    throw;
  }
  return status;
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
  // In a group of its own, so that the programs that it starts can be stopped with it.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail(ErrorKind::Unsupported,
         "cannot run the C compiler {:?}: {}; install one, or name it in CC", command[0],
         std::generic_category().message(error));
  }
  const int status = wait_for(child);
  if (status == 0) return;
  fail(ErrorKind::Unsupported, "the C compiler {:?} {} {}{}", command[0],
       WIFEXITED(status) ? "failed with status" : "was ended by signal",
       WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), read_log(log));
}

[[noreturn]] void fail_to_load() {
  fail(ErrorKind::Unsupported, "cannot load what the C compiler built: {:?}",
       std::string_view(dlerror()));
}

std::shared_ptr<void> link_and_load(std::vector<std::string> command,
                                    const TemporaryFolder& folder) {
  command.insert(command.end(), {"-O2", "-fPIC", "-shared", "-o", folder / "net.so", "-lm"});
  run_compiler(std::move(command), folder / "log");
  void* library = dlopen((folder / "net.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail_to_load();
  return {library, dlclose};
}

std::shared_ptr<void> build(const std::string& source, const Device* device, bool is_native) try {
  const TemporaryFolder folder(fs::temp_directory_path());
  write_file(folder / "net.c", source);
  std::vector<std::string> command = compiler_command();
  if (is_native) command.emplace_back("-march=native");
  // Vendors' headers tend to use GNU C.
  command.insert(command.end(), {device != nullptr ? "-std=gnu11" : "-std=c99", folder / "net.c"});
  if (device != nullptr) {
    // A call that does not fit its header would otherwise go through, and a function with the name
    // of one that this process has would lose to it.
    command.insert(command.end(),
                   {"-Werror=implicit-function-declaration", "-Werror=int-conversion",
                    "-Werror=incompatible-pointer-types", "-Wl,-Bsymbolic"});
    for (const std::string& headers : device->include_dirs) command.push_back("-I" + headers);
    command.insert(command.end(), device->sources.begin(), device->sources.end());
    for (const std::string& library : device->libraries) command.push_back("-l" + library);
  }
  return link_and_load(std::move(command), folder);
} catch (const std::system_error& error) {
  fail(ErrorKind::Unsupported, "cannot build C in the temporary folder: {}",
       error.code().message());
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& source, std::span<const ExternFunction> calls,
                             bool is_native) {
  const Device* device = calls.empty() ? nullptr : calls[0]->device.get();
  try {
    handle_ = build(source, device, is_native);
  } catch (const Error& error) {
    if (device == nullptr) throw;
    fail(error.kind(), "{}: in a call, or in headers, sources or libraries: {}", device->file,
         error.what());
  }
}

SharedLibrary::SharedLibrary(const TemporaryFolder& folder, std::span<const File> files,
                             const std::vector<std::string>& include_dirs) {
  std::vector<std::string> command = compiler_command();
  for (const std::string& headers : include_dirs) command.push_back("-I" + headers);
  for (const File& file : files) {
    const fs::path path = folder / file.name, type = path.extension();
    if (type == ".c" || type == ".cpp" || type == ".o") command.push_back(path);
  }
  command.insert(command.end(), {"-Wl,-Bsymbolic", "-lstdc++", "-ldl"});
  handle_ = link_and_load(std::move(command), folder);
}

void* SharedLibrary::find(const std::string& symbol) const {
  void* address = dlsym(handle_.get(), symbol.c_str());
  if (address == nullptr) fail_to_load();
  return address;
}

}  // namespace plait
