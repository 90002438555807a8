// Functions of floats that are composed from the IR's own, and found by `elementwise(name)`.
// Each is accurate to a few units in the last place, and keeps C's infinities, NaNs and zeros.
#pragma once

#include "plait/ops/elementwise.h"

namespace plait::ops {

extern const Elementwise log1p, expm1, softplus;
extern const Elementwise tan, arcsin, arccos, arctan;
extern const Elementwise sinh, cosh, arcsinh, arccosh, arctanh;

}  // namespace plait::ops
