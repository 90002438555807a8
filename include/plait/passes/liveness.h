// When each region of each Arena buffer is needed, read off a program's calls.
//
// Times count the calls from 1. The caller writes the inputs at time 0, and reads the outputs at
// the time after the last call.
#pragma once

#include <optional>
#include <vector>

#include "plait/ir/program.h"

namespace plait {

inline size_t count_times(const Program& program) { return program.calls.size() + 2; }

/// Bytes [begin, end) of a buffer, needed from time `first` to `last`.
struct Region {
  int64_t begin, end;
  size_t first, last;
};

struct Allocation {
  Buffer buffer;
  std::vector<Region> regions;  // Disjoint, in order.
  size_t first = 0, last = 0;   // Over all of them.
};

std::vector<Allocation> find_allocations(const Program& program);

/// The bytes that are live at each time.
std::vector<int64_t> live_bytes(const std::vector<Allocation>& allocations, size_t times);

/// A call's result may overlap an operand that dies there, if its buffer starts at least `lead`
/// bytes before the operand's: the writes then never catch up with the reads.
struct Overlap {
  Buffer operand, result;
  int64_t lead = 0;
};

/// At most one for each time.
std::vector<std::optional<Overlap>> find_overlaps(const Program& program,
                                                  const std::vector<Allocation>& allocations);

}  // namespace plait
