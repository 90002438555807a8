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
    for (const Port& port : std::span(*ports).first(ports->size() - variables)) {
      if (port.row_axis) continue;
      const Buffer& buffer = port.place.buffer;
      moved.try_emplace(buffer,
                        make_buffer(buffer->name, buffer->dtype, buffer->size, Space::Arena));
    }
  }
  return replace_buffers(std::move(program), [&](const Buffer& buffer) {
    return moved.contains(buffer) ? moved.at(buffer) : buffer;
  });
}

}  // namespace plait
