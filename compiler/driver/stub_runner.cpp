// Builds a stub as a shared library, and calls it through the interface that users have.
#include <array>

#include "files.h"
#include "plait/ir/error.h"
#include "runner.h"
#include "shared_library.h"

namespace plait {
namespace {

// As in runtime/stubs.
using Message = std::array<char, 512>;
struct StubBuffer {
  const void* data;
  size_t bytes;
};
using Create = int(const char* directory, const void* options, void** handle, Message*);
using Bind = int(void* handle, const StubBuffer* inputs, const StubBuffer* outputs, Message*);
using Run = int(void* handle, Message*);
using Destroy = void(void* handle);

std::vector<StubBuffer> buffers_for(const std::vector<Port>& ports) {
  std::vector<StubBuffer> buffers;
  for (const Port& port : ports) buffers.push_back({nullptr, static_cast<size_t>(port.bytes())});
  return buffers;
}

}  // namespace

Runner load_stub(const Program& ports, std::span<const File> files,
                 const std::vector<std::string>& include_dirs) try {
  const TemporaryFolder folder(std::filesystem::temp_directory_path());
  for (const File& file : files) write_file(folder / file.name, file.contents);
  const SharedLibrary library(folder, files, include_dirs);

  Message message{};
  void* created = nullptr;
  const std::string directory = folder / ".";
  if (reinterpret_cast<Create*>(library.find("net_create"))(directory.c_str(), nullptr, &created,
                                                            &message) != 0) {
    fail(ErrorKind::Device, "{}", message.data());
  }
  auto* destroy = reinterpret_cast<Destroy*>(library.find("net_destroy"));
  const std::shared_ptr<void> handle(created,
                                     [library, destroy](void* loaded) { destroy(loaded); });
  return [handle, bind = reinterpret_cast<Bind*>(library.find("net_bind")),
          run = reinterpret_cast<Run*>(library.find("net_run")), in = buffers_for(ports.inputs),
          out = buffers_for(ports.outputs)](std::span<const void* const> inputs,
                                            std::span<void* const> outputs,
                                            std::span<double> seconds) mutable {
    if (!seconds.empty()) fail(ErrorKind::Unsupported, "only the llvm target can be profiled");
    for (size_t i = 0; i < in.size(); ++i) in[i].data = inputs[i];
    for (size_t i = 0; i < out.size(); ++i) out[i].data = outputs[i];
    Message cause{};
    if (bind(handle.get(), in.data(), out.data(), &cause) != 0 || run(handle.get(), &cause) != 0) {
      fail(ErrorKind::Device, "{}", cause.data());
    }
    return std::optional<size_t>();
  };
} catch (const std::system_error& error) {
  fail(ErrorKind::Unsupported, "cannot build C in the temporary folder: {}",
       error.code().message());
}

}  // namespace plait
