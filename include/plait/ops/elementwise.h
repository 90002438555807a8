// Element-wise functions. Each is defined once, on scalar expressions, and applies to tensors by
// NumPy's broadcasting:
//
//   relu(read(x, {i}))   is the expression max(x[i], 0)
//   add(a, b)            with shapes (2, 3) and (3,) is the tensor (i, j) -> a[i, j] + b[j]
//
// Operands have one dtype; nothing is promoted. A half is computed in Float32 and rounded once.
#pragma once

#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "plait/ir/graph.h"

namespace plait::ops {

/// The dtypes that an operator takes.
enum class Domain : uint8_t { Any, Numbers, Floats, Integers, IntegersAndBool };

/// A number with the dtype of `x`. As a tensor it has no axes.
Expr like(const Expr& x, double value);
Tensor like(const Tensor& x, double value);

struct Elementwise {
  std::string_view name;
  size_t arity;
  Domain domain;
  /// Never sees a half.
  Expr (*definition)(std::span<const Expr>);

  Expr on(const std::vector<Expr>& operands) const;
  Tensor on(const std::vector<Tensor>& operands) const;

  /// Any operand but the first may be a number.
  template <class Operand, class... Rest>
  Operand operator()(const Operand& first, const Rest&... rest) const {
    [[maybe_unused]] const auto operand = [&]<class Given>(const Given& given) -> Operand {
      if constexpr (std::is_arithmetic_v<Given>) {
        return like(first, static_cast<double>(given));
      } else {
        return given;
      }
    };
    return on(std::vector<Operand>{first, operand(rest)...});
  }
};

extern const Elementwise add, subtract, multiply, divide, power, minimum, maximum;
/// These round the quotient down, as Python does. An integer divided by 0 gives 0.
extern const Elementwise floor_divide, remainder;
/// These round an integer quotient toward zero, as C does.
extern const Elementwise truncate_divide, fmod;
extern const Elementwise equal, not_equal, less, less_equal, greater, greater_equal;
extern const Elementwise logical_and, logical_or, logical_xor, logical_not;
extern const Elementwise bitwise_and, bitwise_or, bitwise_xor, invert, left_shift, right_shift;
extern const Elementwise negative, abs, sign, floor, ceil, round, isnan, relu;
extern const Elementwise sqrt, rsqrt, exp, log, tanh, erf, sin, cos, sigmoid;
/// Each is accurate to a few units in the last place, and keeps C's infinities, NaNs and zeros.
extern const Elementwise log1p, expm1, tan, arcsin, arccos, arctan;
extern const Elementwise sinh, cosh, arcsinh, arccosh, arctanh;
/// clip(x, low, high)
extern const Elementwise clip;

/// Activations. `gelu_tanh` is the approximation of `gelu` by a cubic.
extern const Elementwise gelu, gelu_tanh, silu, mish, softplus, softsign, hard_swish;
/// These take `x` and then the parameters of ONNX's operators of the same names, in their order.
extern const Elementwise swish, leaky_relu, thresholded_relu, elu, celu, selu, hard_sigmoid, shrink;
extern const Elementwise affine, scaled_tanh;

/// One of the above, by its name.
const Elementwise& elementwise(std::string_view name);

/// A condition that is not bool holds where it is not zero.
Expr where(const Expr& condition, const Expr& then, const Expr& otherwise);
Tensor where(const Tensor& condition, const Tensor& then, const Tensor& otherwise);

Tensor cast(const Tensor& x, DType dtype);

}  // namespace plait::ops
