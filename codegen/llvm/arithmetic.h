// The operations of scalar.h, on scalars and vectors alike. `type` is that of the operands.
#pragma once

#include "builder.h"
#include "plait/ir/scalar.h"

namespace plait::codegen {

Value* emit_literal(Builder& b, Scalar value);
Value* emit_unary(Builder& b, Op op, DType type, Value* operand);
Value* emit_binary(Builder& b, Op op, DType type, Value* left, Value* right);
Value* emit_cast(Builder& b, DType from, DType to, Value* operand);
/// Combines the active lanes of `value` into a scalar, in a fixed order.
Value* emit_reduction(Builder& b, Op reducer, DType type, Value* value, const Lanes& lanes);

}  // namespace plait::codegen
