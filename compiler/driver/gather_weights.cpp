#include <algorithm>
#include <unordered_map>

#include "plait/runtime/pages.h"
#include "runner.h"

namespace plait {

void gather_weights(Program& program) {
  std::unordered_map<Buffer, int64_t> offsets;
  int64_t bytes = 0;
  for (const Call& call : program.calls) {
    for (const auto& [buffer, offset] : call.arguments) {
      if (buffer->space == Space::Constant && offsets.try_emplace(buffer, bytes).second) {
        bytes += round_up(buffer->bytes(), kAlignment);
      }
    }
  }
  const std::shared_ptr<std::byte> block = runtime::allocate_pages(bytes);
  std::unordered_map<Buffer, Buffer> moved;
  for (const auto& [buffer, offset] : offsets) {
    const Array copy{buffer->dtype, buffer->data.shape, {block, block.get() + offset}};
    std::copy_n(buffer->data.data.get(), buffer->bytes(), copy.data.get());
    moved[buffer] = constant_buffer(buffer->name, copy);
  }
  for (Call& call : program.calls) {
    for (Argument& argument : call.arguments) {
      if (argument.buffer->space == Space::Constant) argument.buffer = moved.at(argument.buffer);
    }
  }
}

}  // namespace plait
