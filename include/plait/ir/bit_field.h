// Some of the bits of a byte, which is how weights of under eight bits are read.
#pragma once

#include <optional>

#include "plait/ir/expr.h"

namespace plait {

/// `(byte >> shift) & mask`, all of uint8. `shift` may be null.
struct BitField {
  Expr byte, shift;
  int64_t mask = 0;
};

inline std::optional<BitField> match_bit_field(const Expr& value) {
  if (value->dtype != DType::UInt8 || value->kind != ExprKind::Apply || value->op != Op::And ||
      value->operands[1]->kind != ExprKind::Literal) {
    return std::nullopt;
  }
  const Expr& bits = value->operands[0];
  const int64_t mask = value->operands[1]->value.as_int();
  if (bits->kind != ExprKind::Apply || bits->op != Op::ShiftRight) return BitField{bits, {}, mask};
  return BitField{bits->operands[0], bits->operands[1], mask};
}

}  // namespace plait
