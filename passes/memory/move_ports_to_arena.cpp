// Makes the inputs and outputs buffers of the arena, so that later passes reuse their bytes.
//
//   buffer x: input int8[64]   =>   buffer x: arena int8[64]
#include <span>
#include <unordered_map>

#include "memory/buffers.h"
#include "plait/passes/nest.h"

namespace plait {

GroupedProgram move_ports_to_arena(GroupedProgram program, size_t variables) {
  std::unordered_map<Buffer, Buffer> moved;
  for (const std::vector<Port>* ports : {&program.inputs, &program.outputs}) {
    for (const Port& port : std::span(*ports).last(variables)) {
      moved[port.place.buffer] = port.place.buffer;
    }
  }
  return replace_buffers(std::move(program), [&](const Buffer& buffer) {
    if (buffer->space != Space::Input && buffer->space != Space::Output) return buffer;
    Buffer& twin = moved[buffer];
    if (!twin) twin = make_buffer(buffer->name, buffer->dtype, buffer->size, Space::Arena);
    return twin;
  });
}

}  // namespace plait
