
#include <cmath>
#include <numbers>

#include "support.h"

namespace plait::ops {
namespace {

using Operands = std::span<const Expr>;
using Function = Expr (*)(const Expr&);
using std::numbers::ln2, std::numbers::pi, std::numbers::sqrt2;

/// Above this, 1 is lost beside the square, even of a double.
constexpr double kHuge = 0x1p28;
/// Below this, no exponential overflows. Above it, the reciprocal of one is lost.
constexpr double kLargeExponent = 80;

Expr operator+(const Expr& x, double value) { return x + like(x, value); }
Expr operator-(const Expr& x, double value) { return x - like(x, value); }
Expr operator-(double value, const Expr& x) { return like(x, value) - x; }
Expr operator*(double value, const Expr& x) { return like(x, value) * x; }
Expr exceeds(const Expr& x, double value) { return greater(x, like(x, value)); }

template <Function function>
Expr of(Operands x) {
  return function(x[0]);
}

/// Extends a function of positive numbers, so that f(-x) is -f(x).
template <Function function>
Expr odd(Operands x) {
  const Expr zero = like(x[0], 0);
  const Expr magnitude = function(abs(x[0]));
  return select(less(x[0], zero), -magnitude, select(equal(x[0], zero), x[0], magnitude));
}

Expr polynomial(const Expr& x, int degree, double (*coefficient)(int power)) {
  Expr sum = like(x, coefficient(degree));
  for (int power = degree - 1; power >= 0; --power) sum = (sum * x) + coefficient(power);
  return sum;
}

/// log(u) / (u - 1) changes so slowly that the rounding of u = 1 + x does not matter to it.
Expr log_of_one_plus(const Expr& x) {
  const Expr u = x + 1.0;
  const Expr is_own_result = logical_or(equal(u, like(x, 1)), equal(x, like(x, INFINITY)));
  return select(is_own_result, x, log(u) * (x / (u - 1.0)));
}

/// Taylor's series, where the subtraction would cancel.
Expr exp_less_one(const Expr& x) {
  const int degree = x->dtype == DType::Float64 ? 15 : 8;
  const Expr series = polynomial(x, degree, [](int power) { return 1 / std::tgamma(power + 2); });
  return select(exceeds(abs(x), ln2), exp(x) - 1.0, x * series);
}

Expr smooth_relu(const Expr& x) { return relu(x) + log_of_one_plus(exp(-abs(x))); }

/// The angle of a point in the first quadrant. Turning it by a multiple of pi / 4 brings it within
/// pi / 8 of the axis, where Taylor's series is short.
Expr angle(const Expr& y, const Expr& x) {
  const Expr is_steep = greater(y, (sqrt2 + 1) * x);
  const Expr is_raised = greater(y, (sqrt2 - 1) * x);
  const auto by_sector = [&](const Expr& flat, const Expr& diagonal, const Expr& steep) {
    return select(is_steep, steep, select(is_raised, diagonal, flat));
  };
  const Expr slope = by_sector(y, y - x, -x) / by_sector(x, y + x, y);
  const int degree = x->dtype == DType::Float64 ? 19 : 8;
  const Expr series =
      polynomial(-(slope * slope), degree, [](int power) { return 1.0 / ((2 * power) + 1); });
  return by_sector(like(x, 0), like(x, pi / 4), like(x, pi / 2)) + (slope * series);
}

/// sqrt(1 - x * x), without the cancellation.
Expr other_leg(const Expr& x) { return sqrt((1.0 - x) * (x + 1.0)); }

Expr tangent(const Expr& x) { return sin(x) / cos(x); }
Expr inverse_sine(const Expr& x) { return angle(x, other_leg(x)); }
Expr inverse_tangent(const Expr& x) { return angle(x, like(x, 1)); }

Expr inverse_cosine(const Expr& x) {
  const Expr acute = angle(other_leg(x), abs(x));
  return select(less(x, like(x, 0)), pi - acute, acute);
}

/// exp(x) / 2, which is finite a little longer than exp(x).
Expr half_exp(const Expr& x) {
  const Expr root = exp(0.5 * x);
  return (0.5 * root) * root;
}

Expr hyperbolic_sine(const Expr& x) {
  const Expr rise = exp_less_one(x);
  return select(exceeds(x, kLargeExponent), half_exp(x), 0.5 * (rise + (rise / (rise + 1.0))));
}

Expr hyperbolic_cosine(const Expr& x) {
  const Expr size = abs(x);
  const Expr growth = exp(size);
  return select(exceeds(size, kLargeExponent), half_exp(size),
                0.5 * (growth + (like(x, 1) / growth)));
}

Expr area_sine(const Expr& x) {
  const Expr square = x * x;
  return select(exceeds(x, kHuge), log(x) + ln2,
                log_of_one_plus(x + (square / (sqrt(square + 1.0) + 1.0))));
}

Expr area_cosine(const Expr& x) {
  const Expr excess = x - 1.0;
  return select(exceeds(x, kHuge), log(x) + ln2,
                log_of_one_plus(excess + (sqrt(excess) * sqrt(x + 1.0))));
}

Expr area_tangent(const Expr& x) { return 0.5 * log_of_one_plus((x + x) / (1.0 - x)); }

}  // namespace

using enum Domain;

constexpr Elementwise log1p{"log1p", 1, Floats, of<log_of_one_plus>};
constexpr Elementwise expm1{"expm1", 1, Floats, of<exp_less_one>};
constexpr Elementwise softplus{"softplus", 1, Floats, of<smooth_relu>};

constexpr Elementwise tan{"tan", 1, Floats, of<tangent>};
constexpr Elementwise arcsin{"arcsin", 1, Floats, odd<inverse_sine>};
constexpr Elementwise arccos{"arccos", 1, Floats, of<inverse_cosine>};
constexpr Elementwise arctan{"arctan", 1, Floats, odd<inverse_tangent>};

constexpr Elementwise sinh{"sinh", 1, Floats, odd<hyperbolic_sine>};
constexpr Elementwise cosh{"cosh", 1, Floats, of<hyperbolic_cosine>};
constexpr Elementwise arcsinh{"arcsinh", 1, Floats, odd<area_sine>};
constexpr Elementwise arccosh{"arccosh", 1, Floats, of<area_cosine>};
constexpr Elementwise arctanh{"arctanh", 1, Floats, odd<area_tangent>};

}  // namespace plait::ops
