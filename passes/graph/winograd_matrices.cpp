// Toom and Cook's construction, transposed: evaluate two polynomials at n - 1 points and at
// infinity, multiply, and interpolate.
#include "graph/winograd_matrices.h"

#include <bit>
#include <cmath>
#include <numeric>

namespace plait {
namespace {

// The coefficients, lowest first, of the product of (x - point) over every point but `skipped`.
std::vector<double> with_roots(const std::vector<double>& points, size_t skipped) {
  std::vector<double> product(points.size() + 1);
  product[0] = 1;
  for (size_t i = 0; i < points.size(); ++i) {
    if (i == skipped) continue;
    for (size_t power = points.size(); power > 0; --power) {
      product[power] = product[power - 1] - (points[i] * product[power]);
    }
    product[0] *= -points[i];
  }
  return product;
}

Tensor table(const char* name, DType type, const Shape& shape,
             const std::function<double(int64_t)>& value) {
  const Array array = Array::allocate(type, shape);
  for (int64_t i = 0; i < array.size(); ++i) {
    array.set(i, Scalar::from_float(type, value(i)));
  }
  return constant(name, array);
}

std::vector<double> points_for(int64_t m, bool is_whole) {
  if (m == 2) return {0, 1, -1};
  if (is_whole) return {0, 1, -1, 2, -2};
  // These give a third of the error of the others, and their powers are still exact.
  return {0, 0.625, -0.625, 1.5, -1.5};
}

// Each of Newton's steps doubles the bits that are right.
uint32_t inverse_of_odd(uint32_t value) {
  uint32_t inverse = value;
  while (inverse * value != 1) inverse *= 2 - (value * inverse);
  return inverse;
}

}  // namespace

WinogradMatrices winograd_matrices(int64_t m, bool is_whole) {
  const std::vector<double> points = points_for(m, is_whole);
  const int64_t n = m + 2;
  // The weight of one of `count` coefficients in a polynomial's value at a point.
  const auto power = [&](int64_t point, int64_t exponent, int64_t count) {
    if (point == n - 1) return exponent == count - 1 ? 1.0 : 0.0;
    return std::pow(points[point], static_cast<double>(exponent));
  };
  // Interpolation divides by these. Floats do so in the weights, and integers at the very end.
  std::vector<double> divisors(n, 1);
  uint32_t multiple = 1;
  for (int64_t point = 0; point < n - 1; ++point) {
    for (int64_t other = 0; other < n - 1; ++other) {
      if (other != point) divisors[point] *= points[point] - points[other];
    }
    if (is_whole) multiple = std::lcm(multiple, static_cast<uint32_t>(std::abs(divisors[point])));
  }
  const auto of_tap = [&](int64_t point, int64_t tap) {
    return power(point, tap, 3) / (is_whole ? 1 : divisors[point]);
  };
  const auto of_output = [&](int64_t row, int64_t point) {
    return power(point, row, m) * (is_whole ? multiple / divisors[point] : 1);
  };
  const DType narrow = is_whole ? DType::Int16 : DType::Float32;
  const DType wide = is_whole ? DType::Int32 : DType::Float32;
  const int shift = std::countr_zero(multiple * multiple);
  const auto widest = static_cast<int64_t>(1 + points[n - 3] + (points[n - 3] * points[n - 3]));
  return {table("winograd.B", narrow, {n, n},
                [&](int64_t i) { return with_roots(points, i / n)[i % n]; }),
          table("winograd.G", narrow, {n * n, 3, 3},
                [&](int64_t i) { return of_tap(i / 9 / n, i / 3 % 3) * of_tap(i / 9 % n, i % 3); }),
          table("winograd.A", wide, {m, n}, [&](int64_t i) { return of_output(i / n, i % n); }),
          inverse_of_odd((multiple * multiple) >> shift),
          shift,
          widest * widest};
}

}  // namespace plait
