#pragma once

#include <vector>

#include "plait/ir/program.h"
#include "plait/target/machine.h"

namespace plait {

/// What one call does, counted from its finished loops: padding that is skipped does not count, and
/// neither do the products that Winograd's algorithm saves.
struct Work {
  int64_t float_macs = 0;
  int64_t integer_macs = 0;
  /// The operands, weights and results, once each. Scratch is left out.
  int64_t bytes = 0;
};

/// The terms, for one element, of each sum of products of two tensors in `body`. Padding counts.
int64_t count_macs(const Expr& body);

/// One for each call.
std::vector<Work> count_work(const Program& program);

/// What the C compiler will make of a program, roughly.
struct FirmwareEstimate {
  int64_t code_bytes = 0;
  int64_t cycles = 0;
  int64_t state_bytes = 0;  // Exact, like the next.
  int64_t port_bytes = 0;   // Of the inputs and outputs that the caller holds.
};
FirmwareEstimate estimate_firmware(const Program& program, const Machine& machine);

}  // namespace plait
