// The shape of the machine code, on CPUs that this one need not be.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <regex>
#include <set>
#include <sstream>

#include "plait/codegen/llvm.h"
#include "plait/ir/text.h"

namespace plait::codegen {
namespace {

using testing::ContainsRegex;
using testing::Each;
using testing::HasSubstr;
using testing::Not;
using Lines = std::vector<std::string>;

std::string assembly(const std::string& text, std::string_view cpu) {
  const Kernel kernel = parse_kernel(text);
  return assembly_text({&kernel, 1}, find_machine(cpu));
}

/// The instructions of the first loop that has none inside it.
Lines inner_loop(const std::string& text) {
  std::istringstream stream(text.substr(text.find("This Inner Loop Header")));
  Lines lines;
  const std::regex branch(R"(\t(j\w+|b\.\w+|cbn?z)\t.*)");
  for (std::string line; std::getline(stream, line) && !std::regex_match(line, branch);) {
    if (line.starts_with('\t')) lines.push_back(line);
  }
  return lines;
}

/// A convolution's register tile of `rows` x `columns` vectors, with a bias and a ReLU.
std::string tile(int lanes, int rows, int columns) {
  auto unrolled = [&](const std::string& statement) {
    std::string text;
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        text += fmt::format("for l in 0..{} vector {{ {} }}\n", lanes,
                            fmt::format(fmt::runtime(statement), lanes * ((row * columns) + column),
                                        64 * row, lanes * column));
      }
    }
    return text;
  };
  return fmt::format(
      R"(kernel tile(x: input float32[300000], weights: constant float32[12288],
                     bias: constant float32[64], y: output float32[300000]) task h: 56 {{
           for w in 0..8 {{
             local acc: float32[512]
             {}
             for r: 3 in max(0, 1 - h)..min(3, 57 - h) {{ for k in 0..64 {{ {} }} }}
             {}
           }}
         }})",
      unrolled("acc[l + {0}] = 0.0"),
      unrolled("acc[l + {0}] += x[3584*h + 3584*r + 448*w + k + {1}] * "
               "weights[4096*r + 64*k + l + {2}]"),
      unrolled("y[4096*h + 512*w + l + {0}] = max(acc[l + {0}] + bias[l + {2}], 0.0)"));
}

struct TileCase {
  std::string cpu;
  int lanes, rows, columns;
  std::string multiply_add;  // Captures the accumulator.
};

TEST(Assembly, AccumulatorsStayInTheirRegisters) {
  const std::string avx512 = R"(\tvfmadd231ps\t.*, (%zmm\d+)\b[^%]*)";
  const std::string avx2 = R"(\tvfmadd231ps\t.*, (%ymm\d+)\b[^%]*)";
  const std::string neon = R"(\tfmla\t(v\d+)\.4s, .*)";
  for (const auto& [cpu, lanes, rows, columns, multiply_add] : std::vector<TileCase>{
           {"znver4", 16, 6, 4, avx512},
           {"znver4", 16, 7, 4, avx512},
           {"znver4", 16, 14, 2, avx512},
           {"skylake-avx512", 16, 6, 4, avx512},
           {"x86-64-v4", 10, 6, 4, avx512},
           {"x86-64-v3", 8, 4, 3, avx2},
           {"znver3", 8, 6, 2, avx2},
           {"cortex-a76", 4, 6, 4, neon},
       }) {
    const Lines loop = inner_loop(assembly(tile(lanes, rows, columns), cpu));
    SCOPED_TRACE(fmt::format("{} x {} on {}", rows, columns, cpu));
    const std::regex pattern(multiply_add);
    std::set<std::string> accumulators;
    for (const std::string& line : loop) {
      if (std::smatch match; std::regex_match(line, match, pattern)) accumulators.insert(match[1]);
    }
    EXPECT_EQ(accumulators.size(), rows * columns);
    EXPECT_THAT(loop, Each(Not(ContainsRegex("Spill|Reload|mov[a-z]*\t(%.mm|v[0-9])"))));
    // A load for each operand, and a few instructions to step the loop.
    EXPECT_LE(loop.size(), (rows * columns) + rows + columns + 6) << testing::PrintToString(loop);
  }
}

TEST(Assembly, AClipIsTwoInstructions) {
  const std::string text = assembly(R"(
    kernel clip(x: input float32[64], y: output float32[64]) task t: 4 {
      for l in 0..16 vector { y[16*t + l] = min(max(x[16*t + l], 0.0), 6.0) }
    })",
                                    "znver4");
  EXPECT_THAT(text, HasSubstr("vmaxps"));
  EXPECT_THAT(text, HasSubstr("vminps"));
  EXPECT_THAT(text, Not(HasSubstr("vcmp")));
}

TEST(Assembly, ConstantStridesNeedNoGatherOrScatter) {
  const std::string text = assembly(R"(
    kernel strided(x: input float32[999], y: output float32[999]) task t: 4 {
      for l in 0..16 vector { y[2*l + t] = x[3*l + t]  y[50*l + t] = x[40*l + t] + x[l / 2] }
    })",
                                    "skylake-avx512");
  EXPECT_THAT(text, Not(ContainsRegex("gather|scatter")));
  EXPECT_THAT(text, HasSubstr("vperm"));
}

TEST(Assembly, LocalArraysShareTheStack) {
  const std::string part = R"({
    local copy: float32[256]
    for i in 0..256 { copy[i] = y[i] }
    for i in 0..256 { y[i] = copy[255 - i] }
  })";
  const std::string text =
      assembly("kernel k(y: output float32[256]) {" + part + part + part + "}", "x86-64-v3");
  std::smatch frame;
  ASSERT_TRUE(std::regex_search(text, frame, std::regex(R"(subq\t\$(\d+), %rsp)")));
  EXPECT_LT(std::stoi(frame[1]), 2 * 1024);
}

TEST(Assembly, ASharedNodeIsEmittedOnce) {
  const Var task("t", 100);
  const Buffer y = make_buffer("y", DType::Float32, 100, Space::Output);
  Expr value = load(y, task);
  for (int level = 1; level <= 40; ++level) {
    const Expr root = apply(Op::Sqrt, value);
    value = level % 2 == 0 ? if_then_else({task - level}, -root, root * root)
                           : if_then_else({task - level}, root, literal(DType::Float32, 1)) + root;
  }
  const Kernel kernel{.name = "k", .parameters = {y}, .task = task, .body = store(y, task, value)};
  const std::string text = llvm_text({&kernel, 1}, find_machine("generic"));
  const std::regex root("call float @llvm.sqrt");
  EXPECT_EQ(std::distance(std::sregex_iterator(text.begin(), text.end(), root), {}), 40);
}

}  // namespace
}  // namespace plait::codegen
