#include <cmath>
#include <numbers>

#include "support.h"

namespace plait::ops {
namespace {

using Operands = std::span<const Expr>;

Expr gelu_by_erf(Operands x) {
  return multiply(x[0], 0.5) * add(erf(multiply(x[0], std::sqrt(0.5))), 1);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits where it is small.
Expr gelu_by_cubic(Operands x) {
  const Expr cubic = x[0] + (like(x[0], 0.044715) * x[0] * x[0] * x[0]);
  return x[0] * sigmoid(multiply(cubic, std::sqrt(8 / std::numbers::pi)));
}

Expr below_zero(const Expr& x, const Expr& then, const Expr& otherwise) {
  return select(less(x, 0), then, otherwise);
}

Expr shrunk(Operands x) {
  const Expr &bias = x[1], &limit = x[2];
  return select(less(x[0], -limit), x[0] + bias,
                select(greater(x[0], limit), x[0] - bias, like(x[0], 0)));
}

}  // namespace

using enum Domain;

constexpr Elementwise gelu{"gelu", 1, Floats, gelu_by_erf};
constexpr Elementwise gelu_tanh{"gelu_tanh", 1, Floats, gelu_by_cubic};
constexpr Elementwise silu{"silu", 1, Floats, [](Operands x) { return x[0] * sigmoid(x[0]); }};
constexpr Elementwise swish{"swish", 2, Floats,
                            [](Operands x) { return x[0] * sigmoid(x[1] * x[0]); }};
constexpr Elementwise mish{"mish", 1, Floats,
                           [](Operands x) { return x[0] * tanh(softplus(x[0])); }};
constexpr Elementwise softsign{"softsign", 1, Floats,
                               [](Operands x) { return x[0] / (like(x[0], 1) + abs(x[0])); }};

constexpr Elementwise affine{"affine", 3, Floats, [](Operands x) { return (x[0] * x[1]) + x[2]; }};
constexpr Elementwise scaled_tanh{"scaled_tanh", 3, Floats,
                                  [](Operands x) { return tanh(x[0] * x[2]) * x[1]; }};
constexpr Elementwise hard_sigmoid{"hard_sigmoid", 3, Floats,
                                   [](Operands x) { return clip(affine(x[0], x[1], x[2]), 0, 1); }};
constexpr Elementwise hard_swish{
    "hard_swish", 1, Floats, [](Operands x) { return x[0] * hard_sigmoid(x[0], 1.0 / 6, 0.5); }};

constexpr Elementwise leaky_relu{"leaky_relu", 2, Numbers,
                                 [](Operands x) { return below_zero(x[0], x[1] * x[0], x[0]); }};
constexpr Elementwise thresholded_relu{"thresholded_relu", 2, Numbers, [](Operands x) {
                                         return select(greater(x[0], x[1]), x[0], like(x[0], 0));
                                       }};
constexpr Elementwise shrink{"shrink", 3, Floats, shrunk};
constexpr Elementwise elu{"elu", 2, Floats,
                          [](Operands x) { return below_zero(x[0], expm1(x[0]) * x[1], x[0]); }};
// The usual formulas of these two turn -0 into 0.
constexpr Elementwise celu{"celu", 2, Floats, [](Operands x) {
                             return below_zero(x[0], expm1(x[0] / x[1]) * x[1], abs(x[0]));
                           }};
constexpr Elementwise selu{"selu", 3, Floats, [](Operands x) {
                             return below_zero(x[0], x[1] * expm1(x[0]), abs(x[0])) * x[2];
                           }};

}  // namespace plait::ops
