#pragma once

#include <unordered_map>

#include "plait/ir/program.h"

namespace plait::codegen {

/// Where an argument points when a program runs.
struct Position {
  Space space = Space::Arena;
  size_t port = 0;          // For Input and Output.
  int64_t byte_offset = 0;  // From the start of the port, the arena or the constant.
};

class Locator {
 public:
  explicit Locator(const Program& program) {
    for (size_t i = 0; i < program.outputs.size(); ++i) {
      starts_[program.outputs[i].place.buffer] = {Space::Output, i};
    }
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      starts_[program.inputs[i].place.buffer] = {Space::Input, i};
    }
    starts_[program.sizes.buffer] = {Space::Input, program.inputs.size()};
    for (const auto& [buffer, offset] : program.arena_offsets) {
      starts_[buffer] = {.byte_offset = offset};
    }
  }

  Position operator()(const Argument& argument) const {
    const Buffer& buffer = argument.buffer;
    Position position =
        buffer->space == Space::Constant ? Position{Space::Constant} : starts_.at(buffer);
    position.byte_offset += argument.offset * byte_size(buffer->dtype);
    return position;
  }

 private:
  std::unordered_map<Buffer, Position> starts_;
};

}  // namespace plait::codegen
