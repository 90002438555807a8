// Toom and Cook's construction, transposed: evaluate two polynomials at n - 1 points and at
// infinity, multiply, and interpolate.
#include "graph/winograd_matrices.h"

#include <cmath>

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

}  // namespace

WinogradMatrices winograd_matrices(int64_t m, bool is_whole) {
  // These four give a third of the error of the usual 1 and 2, and their powers are still exact.
  const std::vector<double> points =
      m == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, 0.625, -0.625, 1.5, -1.5};
  const int64_t n = m + 2;
  // The weight of one of `count` coefficients in a polynomial's value at a point.
  const auto power = [&](int64_t point, int64_t exponent, int64_t count) {
    if (point == n - 1) return exponent == count - 1 ? 1.0 : 0.0;
    return std::pow(points[point], static_cast<double>(exponent));
  };
  const auto of_tap = [&](int64_t point, int64_t tap) {
    double weight = power(point, tap, 3) * (is_whole ? 2 : 1);
    for (int64_t other = 0; point < n - 1 && other < n - 1; ++other) {
      if (other != point) weight /= points[point] - points[other];
    }
    return weight;
  };
  const DType narrow = is_whole ? DType::Int16 : DType::Float32;
  const DType wide = is_whole ? DType::Int32 : DType::Float32;
  return {table("winograd.B", narrow, {n, n},
                [&](int64_t i) { return with_roots(points, i / n)[i % n]; }),
          table("winograd.G", narrow, {n * n, 3, 3},
                [&](int64_t i) { return of_tap(i / 9 / n, i / 3 % 3) * of_tap(i / 9 % n, i % 3); }),
          table("winograd.A", wide, {m, n}, [&](int64_t i) { return power(i % n, i / n, m); })};
}

}  // namespace plait
