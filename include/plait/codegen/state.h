// How emitted code keeps hidden state in one block of the caller's: two copies of every variable,
// and a byte that says which is current. A run reads one copy and writes the other, so nothing is
// moved, and a run that fails changes nothing. What is only appended to needs one copy.
//
//   | h | c | h | c | cache | turn |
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
    offsets.resize(program.initial_state.size());
    for (size_t i = 0; i < offsets.size(); ++i) {
      is_single.push_back(program.inputs[inputs + i].is_appended);
      if (!is_single[i]) add(program, i, copy_bytes);
    }
    copy_bytes = round_up(copy_bytes, alignment);
    end = 2 * copy_bytes;
    for (size_t i = 0; i < offsets.size(); ++i) {
      if (is_single[i]) add(program, i, end);
    }
  }

  bool empty() const { return offsets.empty(); }
  int64_t turn_offset() const { return end; }
  int64_t bytes() const { return turn_offset() + 1; }

  size_t inputs, outputs;  // How many ports are the caller's own.
  std::vector<int64_t>
      offsets;  // Of each variable, within a copy, or the block if it has only one.
  std::vector<bool> is_single;
  int64_t copy_bytes = 0, end = 0;
  int64_t alignment = 1;

 private:
  void add(const Program& program, size_t variable, int64_t& used) {
    const Port& now = program.inputs[inputs + variable];
    const Port& next = program.outputs[outputs + variable];
    const int64_t needed = std::max<int64_t>({byte_size(now.dtype), now.alignment, next.alignment});
    alignment = std::max(alignment, needed);
    offsets[variable] = round_up(used, needed);
    used = offsets[variable] + std::max(now.bytes(), next.bytes());
  }
};

/// The byte that `array` repeats, if it has only one.
inline std::optional<uint8_t> repeated_byte(const Array& array) {
  const std::byte* first = array.data.get();
  if (array.bytes() == 0) return 0;
  if (std::count(first, first + array.bytes(), *first) != array.bytes()) return std::nullopt;
  return static_cast<uint8_t>(*first);
}

}  // namespace plait::codegen
