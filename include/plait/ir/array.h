#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "plait/ir/scalar.h"

namespace plait {

using Shape = std::vector<int64_t>;

/// Constants and arena allocations start on a cache line. Inputs and outputs need only the
/// alignment of their element type.
inline constexpr int64_t kAlignment = 64;

/// Throws Error for a negative extent, or a shape too large to address.
int64_t element_count(const Shape& shape);
/// As Python prints a tuple: "()", "(3,)", "(2, 3)".
std::string to_string(const Shape& shape);

/// An integer `q` stands for `scale * (q - zero_point)`. It describes a value for those who supply
/// or receive it; the arithmetic is spelled out in the expressions.
struct Quantization {
  double scale = 1;
  int64_t zero_point = 0;
};

/// Dense row-major values. Copies share their bytes.
struct Array {
  DType dtype = DType::Float32;
  Shape shape;
  std::shared_ptr<std::byte> data;

  /// Uninitialized, and aligned to kAlignment.
  static Array allocate(DType dtype, Shape shape);

  int64_t size() const { return element_count(shape); }
  int64_t bytes() const { return size() * byte_size(dtype); }
  Scalar get(int64_t position) const;
  void set(int64_t position, Scalar value) const;
};

}  // namespace plait
