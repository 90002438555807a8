#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "plait/ir/error.h"
#include "plait/ir/interpreter.h"
#include "plait/ir/verify.h"

namespace plait::ops {

using Values = std::vector<double>;

inline Tensor tensor_of(const Shape& shape, const Values& values, DType dtype = DType::Float32) {
  const Array array = Array::allocate(dtype, shape);
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, Scalar::from_float(dtype, values.at(i)));
  return constant("given", array);
}

/// 0, 1, 2, ... in row-major order.
inline Tensor iota(const Shape& shape, DType dtype = DType::Float32) {
  Values values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i);
  return tensor_of(shape, values, dtype);
}

/// The verified and interpreted value of a tensor that reads no input.
inline Values values_of(const Tensor& tensor) {
  const Graph graph{{}, {{"result", tensor}}};
  verify(graph);
  const Array array = interpret(graph, {})[0];
  Values values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.get(i).as_float();
  return values;
}

/// Whether the tensor is one read, at a position that needs no check at run time.
inline bool is_static_view(const Tensor& tensor) {
  return tensor->body->kind == ExprKind::Read && tensor->producers.size() == 1;
}

/// Matches a function that throws an Error of `kind` with this message.
inline auto refuses(ErrorKind kind, const std::string& message) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::kind, kind),
                     testing::Property(&Error::what, testing::StrEq(message))));
}

}  // namespace plait::ops
