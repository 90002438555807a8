// Elementary functions on Float32, as straight-line code that is the same for scalars and vectors.
// Each is within 2 units in the last place, denormal results included.
#pragma once

#include "builder.h"

namespace plait::codegen {

Value* emit_exp(Builder& b, Value* x);
Value* emit_log(Builder& b, Value* x);
Value* emit_tanh(Builder& b, Value* x);
Value* emit_erf(Builder& b, Value* x);

/// For magnitudes up to kLargestAngle, infinity or NaN.
Value* emit_sine(Builder& b, Value* x, bool is_cosine);
inline constexpr double kLargestAngle = 0x1p17;

}  // namespace plait::codegen
