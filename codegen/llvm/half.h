// Casts to and from Float16 and BFloat16, whose values are held as their bits.
#pragma once

#include "builder.h"

namespace plait::codegen {

/// To Float32.
Value* widen_half(Builder& b, Value* half);
/// From Float32 or Float64, rounding once.
Value* narrow_to_half(Builder& b, Value* value);

/// To and from Float32.
Value* widen_bfloat(Builder& b, Value* half);
Value* narrow_to_bfloat(Builder& b, Value* value);

}  // namespace plait::codegen
