// When each region of each Arena buffer is needed, read off a program's calls.
#pragma once

#include <optional>
#include <vector>

#include "plait/ir/program.h"

namespace plait {

/// Bytes [begin, end) of a buffer, needed by the calls from `first` to `last`.
struct Region {
  int64_t begin, end;
  size_t first, last;
};

struct Allocation {
  Buffer buffer;
  std::vector<Region> regions;  // Disjoint.
  size_t first = 0, last = 0;   // Over all of them.
};

std::vector<Allocation> find_allocations(const Program& program);

/// The bytes that are live at each call.
std::vector<int64_t> live_bytes(const std::vector<Allocation>& allocations, size_t calls);

/// A call's result may overlap an operand that dies there, if it starts at least `lead` bytes
/// before it: the writes then never catch up with the reads.
struct Overlap {
  Buffer operand, result;
  int64_t lead = 0;
};

/// At most one for each call.
std::vector<std::optional<Overlap>> find_overlaps(const Program& program,
                                                  const std::vector<Allocation>& allocations);

}  // namespace plait
