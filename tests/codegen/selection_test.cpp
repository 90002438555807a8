// The instructions that stand for several nodes, against the interpreter's reading of those nodes.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <limits>
#include <random>

#include "harness.h"
#include "plait/ir/text.h"

namespace plait::codegen {
namespace {

// Any bits at all, but for the first two elements, which are the type's ends.
Case on_any_integers(const std::string& text) {
  Case result{parse_kernel(text)};
  std::mt19937_64 random(5);
  for (const Buffer& buffer : result.kernel.parameters) {
    std::vector<Scalar> values{identity_of(Op::Max, buffer->dtype),
                               identity_of(Op::Min, buffer->dtype)};
    while (std::ssize(values) < buffer->size) {
      values.push_back(Scalar::from_int(buffer->dtype, static_cast<int64_t>(random())));
    }
    result.arguments.push_back(array_of(buffer->dtype, values));
  }
  return result;
}

TEST(Selection, DotProductsOfAnyWidth) {
  std::vector<Case> cases;
  for (const auto& [input, weight, terms] : {std::tuple{"int16", "int16", 2},
                                             {"int16", "int8", 2},
                                             {"uint8", "int8", 4},
                                             {"int8", "int8", 4},
                                             {"uint8", "uint8", 4}}) {
    for (const int lanes : {2, 3, 4, 8, 13, 16, 32}) {
      for (const int active : {lanes, lanes - 1}) {
        cases.push_back(on_any_integers(fmt::format(
            R"(kernel f(x: input {0}[{2}], w: input {1}[{4}], y: output int32[{3}]) {{
                 for t in 0..{2} dot {{ for l in 0..{3} vector {{ if l < {5} {{
                   y[l] += int32(w[{2}*l + t]) * int32(x[t]) }} }} }} }})",
            input, weight, terms, lanes, terms * std::max(active, 2), active)));
      }
    }
  }
  expect_as_interpreted(cases);
}

TEST(Selection, HighHalvesOfProducts) {
  std::vector<Case> cases;
  for (const int lanes : {2, 4, 7, 16}) {
    for (const char* factor : {"int64(b[l])", "-1518500250", "3000000000"}) {
      cases.push_back(on_any_integers(fmt::format(
          R"(kernel f(a: input int32[{0}], b: input int32[{0}], y: output int32[{0}]) {{
               for l in 0..{0} vector {{ y[l] = int32((int64(a[l]) * {1} + 2147483648) >> 32) }} }})",
          lanes, factor)));
    }
  }
  expect_as_interpreted(cases);
}

TEST(Selection, RoundingToNarrowIntegers) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<Scalar> values;
  for (const double value :
       {0.5, 1.5, -2.5, 127.5, -128.5, 255.5, 4e4, -4e4, 7e4, 3e9, -3e9, 9.49, -0.0, kInfinity,
        -kInfinity, std::numeric_limits<double>::quiet_NaN()}) {
    values.push_back(Scalar::from_float(DType::Float32, value));
  }
  std::vector<Case> cases;
  for (const DType type : {DType::Int8, DType::UInt8, DType::Int16, DType::UInt16}) {
    for (const char* value :
         {"x[l]", "min(max(x[l], 1.0), 100.0)", "min(max(x[l], -1000.0), 100000.0)"}) {
      const Kernel kernel = parse_kernel(fmt::format(
          R"(kernel f(x: input float32[16], y: output {0}[16]) {{
               for l in 0..16 vector {{ y[l] = {0}(round({1})) }} }})",
          name_of(type), value));
      const std::vector<Scalar> zeros(16, Scalar::from_int(type, 0));
      cases.push_back({kernel, {array_of(DType::Float32, values), array_of(type, zeros)}});
    }
  }
  expect_as_interpreted(cases);
}

TEST(Selection, ColumnsOfASquareInRegisters) {
  std::vector<Case> cases;
  for (const char* type : {"uint8", "int16", "int32", "int64"}) {
    for (const auto& [rows, columns] : {std::pair{16, 16},
                                        {8, 8},
                                        {4, 16},
                                        {16, 4},
                                        {64, 16},
                                        {37, 16},
                                        {5, 7},
                                        {3, 2},
                                        {6, 1}}) {
      const int stride = std::max(columns, 2);
      std::string body;
      for (int row = 0; row < rows; ++row) {
        body += fmt::format("for l in 0..{} vector {{ s[l + {}] = x[l + {}] }}\n", columns,
                            row * stride, row * columns);
      }
      for (int column = 0; column < columns; ++column) {
        body += fmt::format("for l in 0..{} vector {{ y[l + {}] = s[{}*l + {}] }}\n", rows,
                            column * rows, stride, column);
      }
      cases.push_back(on_any_integers(fmt::format(
          "kernel f(x: input {0}[{1}], y: output {0}[{1}]) {{ local s: {0}[{2}]\n{3} }}", type,
          rows * columns, rows * stride, body)));
    }
  }
  expect_as_interpreted(cases);
}

TEST(Selection, APrefetchMayPointAnywhere) {
  expect_text_as_interpreted({R"(kernel f(x: input float32[4], y: output float32[4]) {
      for i in 0..4 { prefetch x[1024*i + 4]  y[i] = x[i] } })"});
}

}  // namespace
}  // namespace plait::codegen
