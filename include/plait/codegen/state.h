// How emitted code keeps hidden state in one block of the caller's: two copies of every variable,
// and a byte that says which is current. A run reads one copy and writes the other, so nothing is
// moved, and a run that fails changes nothing.
//
//   | h | c | h | c | turn |
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "plait/ir/program.h"

namespace plait::codegen {

struct StateLayout {
  explicit StateLayout(const Program& program)
      : inputs(program.inputs.size() - program.initial_state.size()),
        outputs(program.outputs.size() - program.initial_state.size()) {
    for (size_t i = 0; i < program.initial_state.size(); ++i) {
      const Port& port = program.inputs[inputs + i];
      const int64_t needed = std::max<int64_t>(
          {byte_size(port.dtype), port.alignment, program.outputs[outputs + i].alignment});
      alignment = std::max(alignment, needed);
      offsets.push_back(round_up(copy_bytes, needed));
      copy_bytes = offsets.back() + port.bytes();
    }
    copy_bytes = round_up(copy_bytes, alignment);
  }

  bool empty() const { return offsets.empty(); }
  int64_t turn_offset() const { return 2 * copy_bytes; }
  int64_t bytes() const { return turn_offset() + 1; }

  size_t inputs, outputs;        // How many ports are the caller's own.
  std::vector<int64_t> offsets;  // Of each variable, within a copy.
  int64_t copy_bytes = 0;
  int64_t alignment = 1;
};

/// The byte that `array` repeats, if it has only one.
inline std::optional<uint8_t> repeated_byte(const Array& array) {
  const std::byte* first = array.data.get();
  if (array.bytes() == 0) return 0;
  if (std::count(first, first + array.bytes(), *first) != array.bytes()) return std::nullopt;
  return static_cast<uint8_t>(*first);
}

}  // namespace plait::codegen
