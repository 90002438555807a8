#pragma once

#include <cstdint>
#include <string>

#include "plait/ir/dtype.h"

namespace plait {

/// How emitted C adds up 8-bit products on a chip.
enum class DotUnit : uint8_t {
  None,
  Dsp,     // Armv7E-M: two 16-bit products into a general register.
  Mve,     // Helium: sixteen 8-bit products into a general register, and vectors of four int32.
  Scalar,  // One product at a time.
  Rvv,     // RISC-V's vectors: a product of 16-bit numbers into each int32 lane.
};

/// Whether one instruction takes several terms of one sum. The others take a term of several sums.
constexpr bool sums_neighbours(DotUnit unit) {
  return unit == DotUnit::Dsp || unit == DotUnit::Mve;
}

/// A vector unit's best instruction for adding products of narrow integers to each int32 lane. None
/// of them saturates.
enum class VectorDot : uint8_t {
  None,
  Halfwords,    // x86: two products of int16.
  MixedBytes,   // VNNI: four products of uint8 and int8, or the above.
  SignedBytes,  // SDOT: four products of int8.
};

/// An int8 on the right of an int16 is widened on the way.
constexpr bool has_dot_product(VectorDot dot, DType left, DType right) {
  if (dot == VectorDot::SignedBytes) return left == DType::Int8 && right == DType::Int8;
  if (dot == VectorDot::MixedBytes && left == DType::UInt8) return right == DType::Int8;
  return dot != VectorDot::None && left == DType::Int16 && (right == left || right == DType::Int8);
}

/// The register tiles that suit a DotUnit.
struct DotTiles {
  int64_t lanes = 0;               // Bytes in one vector.
  int64_t channel_lanes = 4;       // Sums in one vector.
  int64_t rows = 0, channels = 0;  // The tile of a convolution.
  int64_t dense_channels = 0;      // The tile with one row.
  int64_t depthwise_rows = 0;
  int64_t unrolled_vectors = 0;      // At most about 2 KiB of code.
  DType shared_input = DType::Int8;  // The type of an input that a whole tile of channels reads.
};

struct Caches {
  int64_t l1_bytes = int64_t{32} << 10;  // Of data, for each core.
  int64_t l2_bytes = int64_t{512} << 10;
  int64_t l3_bytes = int64_t{16} << 20;  // What one core can count on.
  /// Addresses this far apart compete for one set of the first level.
  int64_t way_bytes = 4096;
  int64_t ways = 8;
};

/// In cycles. The defaults are those of a recent core that runs out of order.
struct Costs {
  double issue_width = 2;  // Loads in each cycle, and as many vector operations.
  double latency = 4;      // From one step of a sum to the next.
  /// Loads that overlap with arithmetic still cost a little.
  double broadcast = 0.05, vector_load = 0.12;
  double horizontal_sum = 10;
  /// These count simple operations on one vector, for each byte of an element: to gather it, and to
  /// store it for a later layer.
  double gathered_byte = 4, kept_byte = 2;
  /// Between what one core gets from memory on a server and on a desktop.
  double memory_bytes_in_cycle = 6;
  /// Handing work to another core and waiting for it takes about a microsecond.
  double handoff = 6000;
  /// Finding a task's place in its loops takes a few divisions.
  double task = 200;
};

/// What a chip is short of, and so what plans save first.
enum class Goal : uint8_t { Cycles, Ram };

/// Rough sizes, to weigh more code against less RAM.
struct Flash {
  int64_t bytes_for_each_of_ram = 8;
  int64_t kernel_bytes = 1536;
};

/// Average cycles, with no waits for memory, for the estimate in `plait explain`.
struct Timings {
  double product = 0, depthwise_product = 0;  // Of bytes, with their loads.
  double integer_operation = 1, float_operation = 1;
};

/// All that the passes know of a chip. They never look at its names.
struct Machine {
  // LLVM's names for it.
  std::string triple;
  std::string cpu;
  std::string features;

  int vector_bytes = 16;  // 0 if it has no vector unit.
  int vector_registers = 16;
  VectorDot vector_dot = VectorDot::None;
  DotUnit dot_unit = DotUnit::None;
  DotTiles dot_tiles;
  Caches caches;
  Costs costs;
  Goal goal = Goal::Cycles;
  Flash flash;
  Timings timings;  // Only the chips of the table have any.
  bool has_long_multiply = true;

  bool repays_threads(double cycles) const { return cycles >= costs.handoff; }
};

}  // namespace plait
