// The accuracy of the Float32 functions, against libm's doubles.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

#include "harness.h"
#include "plait/ir/text.h"

namespace plait::codegen {
namespace {

struct Function {
  std::string name;
  double (*exact)(double);
  std::vector<float> seams;  // Where the method changes, or the result leaves the normal floats.
};

/// Floats from all over the range, and the neighbours of each seam.
std::vector<float> samples(const Function& function) {
  std::vector<float> values = {0.0F, -0.0F, INFINITY, -INFINITY, NAN};
  for (uint64_t bits = 1; bits >> 32 == 0; bits += 65'521) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (const float seam : function.seams) {
    for (int step = -500; step < 500; ++step) {
      values.push_back(std::bit_cast<float>(std::bit_cast<int32_t>(seam) + step));
    }
  }
  values.resize(round_up(std::ssize(values), 16));
  return values;
}

double error_in_ulps(float actual, double exact) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(actual)) {
    return std::isnan(exact) && std::isnan(actual) ? 0 : kWrong;
  }
  if (std::signbit(actual) != std::signbit(exact)) return kWrong;
  if (std::isinf(rounded) || exact == 0) return actual == rounded ? 0 : kWrong;
  return std::abs(actual - exact) / std::ldexp(1, std::max(std::ilogb(exact), -126) - 23);
}

void expect_accurate(const Function& function) {
  std::vector<float> inputs = samples(function);
  const auto tasks = std::ssize(inputs) / 16;
  const Kernel kernel = parse_kernel(fmt::format(R"(
    kernel k(x: input float32[{0}], wide: output float32[{0}], single: output float32[{0}])
        task t: {1} {{
      for l in 0..16 vector {{ wide[16*t + l] = {2}(x[16*t + l]) }}
      for i in 0..16 {{ single[16*t + i] = {2}(x[16*t + i]) }}
    }})",
                                                 inputs.size(), tasks, function.name));

  for (const Machine& machine : runnable_machines()) {
    std::vector<float> wide(inputs.size());
    std::vector<float> single(inputs.size());
    const std::vector<void*> arguments = {inputs.data(), wide.data(), single.data()};
    ASSERT_EQ(jit_compile({&kernel, 1}, machine).functions[0](arguments.data(), 0, tasks, 0), 0);
    for (size_t position = 0; position < inputs.size(); ++position) {
      const float x = inputs[position];
      ASSERT_LE(error_in_ulps(wide[position], function.exact(x)), 2)
          << fmt::format("{}({}) gave {} on {}", function.name, x, wide[position], machine.cpu);
      ASSERT_EQ(error_in_ulps(single[position], wide[position]), 0) << x;
    }
  }
}

TEST(Elementary, Exp) { expect_accurate({"exp", std::exp, {88.72284F, -87.33655F, -103.97208F}}); }
TEST(Elementary, Log) { expect_accurate({"log", std::log, {1.0F, 0.7071068F, 0x1p-126F, 1e-42F}}); }
TEST(Elementary, Tanh) { expect_accurate({"tanh", std::tanh, {0.625F, 9.011F, 10.0F}}); }
TEST(Elementary, Sin) {
  expect_accurate({"sin", std::sin, {0.7853982F, 3.1415927F, 0x1p17F, 103993.0F}});
}
TEST(Elementary, Cos) {
  expect_accurate({"cos", std::cos, {0.7853982F, 1.5707964F, 0x1p17F, 52174.0F}});
}
TEST(Elementary, Erf) { expect_accurate({"erf", std::erf, {0.875F, 3.92F, 4.0F}}); }

}  // namespace
}  // namespace plait::codegen
