#include "plait/ir/array.h"

#include <fmt/format.h>

#include <algorithm>
#include <new>

#include "plait/ir/error.h"

namespace plait {

int64_t element_count(const Shape& shape) {
  // Far above any memory, and leaves index arithmetic room below 2^63.
  constexpr int64_t kMaxElements = int64_t{1} << 46;
  int64_t count = 1;
  bool is_empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) {
      fail(ErrorKind::Value, "received the shape {}, expected no negative extent",
           to_string(shape));
    }
    if (extent > kMaxElements / count) {
      fail(ErrorKind::Value, "received the shape {}, expected at most 2^46 elements",
           to_string(shape));
    }
    is_empty |= extent == 0;
    count *= std::max<int64_t>(extent, 1);
  }
  return is_empty ? 0 : count;
}

std::string to_string(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

Array Array::allocate(DType dtype, Shape shape) {
  static constexpr std::align_val_t kAligned{kAlignment};
  Array array{.dtype = dtype, .shape = std::move(shape)};
  array.data.reset(static_cast<std::byte*>(::operator new(array.bytes(), kAligned)),
                   [](std::byte* bytes) { ::operator delete(bytes, kAligned); });
  return array;
}

Scalar Array::get(int64_t position) const {
  return Scalar::load(dtype, data.get() + (position * byte_size(dtype)));
}

void Array::set(int64_t position, Scalar value) const {
  cast(dtype, value).store(data.get() + (position * byte_size(dtype)));
}

}  // namespace plait
