#pragma once

#include <cstdint>
#include <string>

#include "plait/ir/dtype.h"

namespace plait {

/// A microcontroller's instructions for 8-bit sums of products.
enum class DotUnit : uint8_t {
  None,
  Dsp,  // Armv7E-M: two 16-bit products into a general register.
  Mve,  // Helium: sixteen 8-bit products into a general register, and vectors of four int32.
};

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

/// The small model of a CPU that schedules are chosen from.
struct Machine {
  // LLVM's names for it.
  std::string triple;
  std::string cpu;
  std::string features;

  int vector_bytes = 16;  // 0 if it has no vector unit.
  int vector_registers = 16;
  DotUnit dot_unit = DotUnit::None;
  VectorDot vector_dot = VectorDot::None;
  int64_t l1_bytes = int64_t{32} << 10;  // Of data cache, for each core.
  int64_t l2_bytes = int64_t{512} << 10;
};

}  // namespace plait
