// The primitive operations, and what each means. Every pass and generator keeps to these rules.
//
// Floats follow IEEE 754, rounding to nearest even. There is no fast-math: NaN and infinity are
// kept. A reduction may be reordered, and may fuse its multiply with its add; nothing else may.
// passes/graph.h marks the few named rewrites that are not identities on floats.
// Exp, Log, Tanh, Erf, Sin, Cos and Pow are accurate to a few units in the last place.
// Float16 and BFloat16, the halves, are for storage: they are only read, selected, cast and
// written. Integers wrap. No operation traps or is undefined.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "plait/ir/dtype.h"

namespace plait {

enum class Op : uint8_t {
  // Unary.
  Neg,
  Abs,
  Not,  // Logical on bool, bitwise on integers; likewise And, Or and Xor.
  // Unary, on floats.
  Floor,
  Ceil,
  Round,  // Halves go to the even neighbour.
  Bits,   // Its encoding, as the signed integer of its width. Every NaN gives the greatest.
  Sqrt,
  Exp,
  Log,
  Tanh,
  Erf,
  Sin,
  Cos,
  // Binary, on operands of one type.
  Add,
  Sub,
  Mul,
  Div,  // Integers truncate, and x / 0 is 0.
  Rem,  // Has the sign of the dividend, like C's % and fmod. For integers, x % 0 is 0.
  Pow,  // Floats only.
  Min,  // NaN if either operand is; either zero of a +0 and a -0. Likewise Max.
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,   // A count that is negative, or the width or more, shifts everything out.
  ShiftRight,  // The same, and arithmetic on signed types.
  // Binary, giving bool. False if either operand is NaN.
  Equal,
  Less,
  LessEqual,
};

constexpr bool is_unary(Op op) { return op <= Op::Cos; }
constexpr bool is_comparison(Op op) { return op >= Op::Equal; }
/// Such as "add" or "shift_left".
std::string_view name_of(Op op);
/// Whether `op` takes operands of `type`. No operation takes a half.
bool accepts(Op op, DType type);

/// The type that `op` gives for operands of `type`.
constexpr DType result_type(Op op, DType type) {
  if (op == Op::Bits) return type == DType::Float64 ? DType::Int64 : DType::Int32;
  return is_comparison(op) ? DType::Bool : type;
}

/// One value of any type.
class Scalar {
 public:
  Scalar() = default;
  /// These convert as `cast` does.
  static Scalar from_float(DType type, double value);
  static Scalar from_int(DType type, int64_t value);
  static Scalar load(DType type, const std::byte* address);
  void store(std::byte* address) const;

  DType dtype() const { return dtype_; }
  double as_float() const;
  /// UInt64 values above the range of int64_t wrap.
  int64_t as_int() const;
  /// Equal for two scalars of one type exactly when they are the same value, bit for bit.
  uint64_t bits() const { return bits_; }

  bool operator==(const Scalar&) const = default;

 private:
  Scalar(DType type, uint64_t bits) : dtype_(type), bits_(bits) {}

  DType dtype_ = DType::Bool;
  uint64_t bits_ = 0;  // A float as a double; an integer extended to 64 bits.
};

/// Float to integer truncates and saturates, with NaN going to 0. Integer to integer wraps.
/// Anything to bool is `value != 0`. Anything to float rounds once, but that BFloat16 is
/// rounded from Float32, as PyTorch does.
Scalar cast(DType type, Scalar value);
Scalar apply(Op op, Scalar operand);
Scalar apply(Op op, Scalar left, Scalar right);
/// The result of reducing nothing with Add, Mul, Min or Max.
Scalar identity_of(Op reducer, DType type);

}  // namespace plait
