#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "plait/ir/array.h"
#include "plait/ir/error.h"

/// Expects `statement` to throw `Exception` with `part` in its message.
#define EXPECT_REFUSED(statement, Exception, part) \
  EXPECT_THAT([&] { statement; }, testing::ThrowsMessage<Exception>(testing::HasSubstr(part)))

namespace plait {

using Numbers = std::vector<double>;

inline Array array_of(const Numbers& values, DType dtype = DType::Float32) {
  Array array = Array::allocate(dtype, {std::ssize(values)});
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, Scalar::from_float(dtype, values[i]));
  return array;
}

inline Numbers numbers_of(const Array& array) {
  Numbers values;
  for (int64_t i = 0; i < array.size(); ++i) values.push_back(array.get(i).as_float());
  return values;
}

}  // namespace plait
