#include "values.h"

#include <algorithm>
#include <random>

#include "plait/ir/error.h"

namespace plait::bench {

Array random_array(DType dtype, const Shape& shape) {
  static std::minstd_rand random;
  const auto next = [] { return static_cast<int8_t>(static_cast<int>(random() % 17) - 8); };
  Array array = Array::allocate(dtype, shape);
  if (dtype == DType::Int8) {
    std::generate_n(reinterpret_cast<int8_t*>(array.data.get()), array.size(), next);
  } else {
    ensure(dtype == DType::Float32, "the benchmarks use int8 and float32");
    std::generate_n(reinterpret_cast<float*>(array.data.get()), array.size(), next);
  }
  return array;
}

}  // namespace plait::bench
