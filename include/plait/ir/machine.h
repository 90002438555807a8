#pragma once

#include <cstdint>
#include <string>

namespace plait {

/// A microcontroller's instructions for 8-bit sums of products.
enum class DotUnit : uint8_t {
  None,
  Dsp,  // Armv7E-M: two 16-bit products into a general register.
  Mve,  // Helium: sixteen 8-bit products into a general register, and vectors of four int32.
};

/// The small model of a CPU that schedules are chosen from.
struct Machine {
  // LLVM's names for it.
  std::string triple;
  std::string cpu;
  std::string features;

  int vector_bytes = 16;  // 0 if it has no vector unit.
  int vector_registers = 16;
  DotUnit dot_unit = DotUnit::None;
  int64_t l1_bytes = int64_t{32} << 10;  // Of data cache, for each core.
  int64_t l2_bytes = int64_t{512} << 10;
};

}  // namespace plait
