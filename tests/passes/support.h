// Oracles for the passes. Inputs are small integers, so sums are exact in any order.
#pragma once

#include <random>

#include "ir/support.h"
#include "plait/ir/interpreter.h"
#include "plait/ir/text.h"
#include "plait/ir/verify.h"

namespace plait {

/// Floats from -8 to 8. Integers, which may be subscripts, are 0, 1 or 2.
inline Array sample(DType dtype, const Shape& shape, unsigned seed = 0) {
  std::minstd_rand random(seed + 1);
  Array array = Array::allocate(dtype, shape);
  for (int64_t i = 0, size = array.size(); i < size; ++i) {
    const auto draw = static_cast<int64_t>(random() >> 8);
    array.set(i, Scalar::from_int(dtype, is_float(dtype) ? (draw % 17) - 8 : draw % 3));
  }
  return array;
}

inline std::vector<Array> sample_inputs(const Graph& graph) {
  std::vector<Array> inputs;
  for (const Tensor& input : graph.inputs) {
    inputs.push_back(sample(input->dtype, input->shape, inputs.size()));
  }
  return inputs;
}

inline void expect_equal(const std::vector<Array>& actual, const std::vector<Array>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_EQ(actual[i].shape, expected[i].shape) << "array " << i;
    EXPECT_THAT(numbers_of(actual[i]),
                testing::Pointwise(testing::NanSensitiveDoubleEq(), numbers_of(expected[i])))
        << "array " << i;
  }
}

/// `result` is a graph or a program.
template <class Result>
void expect_computes(const Result& result, const Graph& graph) {
  verify(result);
  expect_equal(interpret(result, sample_inputs(graph)), interpret(graph, sample_inputs(graph)));
}

/// Every parameter after a run on samples.
inline std::vector<Array> run(const Kernel& kernel) {
  verify(kernel);
  std::vector<Array> arguments;
  for (const Buffer& parameter : kernel.parameters) {
    arguments.push_back(sample(parameter->dtype, {parameter->size}, arguments.size()));
  }
  interpret(kernel, arguments);
  return arguments;
}

inline std::vector<Array> interpret_constants(const Graph& graph) { return interpret(graph, {}); }

}  // namespace plait
