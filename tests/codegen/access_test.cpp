// Every way that lanes can meet memory: patterns, masks, checks, reductions and Local buffers.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "harness.h"
#include "plait/ir/text.h"

namespace plait::codegen {
namespace {

struct Pattern {
  std::string offset;  // Of the lane `l`, for 0 to `last`. It reaches both ends of the buffer.
  int size;
  bool is_distinct = true;
};

std::vector<Pattern> patterns(int lanes) {
  const int last = lanes - 1;
  return {{"l", lanes},
          {fmt::format("{} - l", last), lanes},
          {"2*l", (2 * last) + 1},
          {"3*l", (3 * last) + 1},
          {fmt::format("{} - 4*l", 4 * last), (4 * last) + 1},
          {"9*l", (9 * last) + 1},
          {fmt::format("(l + t) % {}", lanes), lanes},
          {"l / 2", (last / 2) + 1, false},
          {"min(l, t)", 3, false},
          {"(l - t - 1) / 3 + 1", (last / 3) + 2, false},
          {"t", 3, false}};
}

// A seeded sample, as the whole product would be thousands of kernels.
TEST(Access, PatternsMasksWidthsAndTypes) {
  const std::vector<std::string> masks = {"l >= 0",
                                          "l >= 1",
                                          "l % 3 < 2",
                                          "l < 3*t",
                                          "l >= 2*t",
                                          "t >= 1 and l < 2",
                                          "(l + t) % 2 >= 1 and l >= 1"};
  const std::vector<std::string> types = {"float32", "float32", "float64", "int8", "int16"};
  const std::vector<int> extents = {2, 3, 6, 8, 10, 16, 16, 24};
  std::mt19937 random(7);
  auto pick = [&](const auto& choices) { return choices[random() % choices.size()]; };

  std::vector<std::string> kernels;
  for (const std::string& mask : masks) {
    for (size_t kind = 0; kind < patterns(2).size(); ++kind) {
      const int lanes = pick(extents);
      const Pattern pattern = patterns(lanes)[kind];
      kernels.push_back(fmt::format(
          R"(kernel k(x: input {type}[{size}], w: constant {type}[{size}], y: output {type}[{all}],
                      z: output {type}[{size}]) task t: 3 {{
               for l in 0..{lanes} vector {{
                 y[{lanes}*t + l] = if {mask} then x[{offset}] - w[{offset}] else {type}(9)
                 if {mask} {{ z[{offset}] {assign} y[{lanes}*t + l] }}
               }}
             }})",
          fmt::arg("type", pick(types)), fmt::arg("size", pattern.size), fmt::arg("lanes", lanes),
          fmt::arg("all", 3 * lanes), fmt::arg("mask", mask), fmt::arg("offset", pattern.offset),
          fmt::arg("assign", pattern.is_distinct && random() % 2 == 0 ? "=" : "+=")));
    }
  }
  expect_text_as_interpreted(kernels);
}

TEST(Access, InactiveLanesTouchNothing) {
  std::vector<std::string> kernels;
  for (const std::string space : {"input", "constant"}) {
    kernels.push_back(fmt::format(R"(
      kernel tail(x: {0} float32[21], y: output float32[21]) task t: 3 {{
        for l in 0..16 vector {{ if 16*t + l < 21 {{ y[16*t + l] = x[16*t + l] }} }}
      }})",
                                  space));
    kernels.push_back(fmt::format(R"(
      kernel pad(x: {0} float32[10], y: output float32[16]) {{
        for l in 0..16 vector {{ y[l] = if l >= 3 and l < 13 then x[l - 3] else 0.5 }}
      }})",
                                  space));
    kernels.push_back(fmt::format(R"(
      kernel none_active(x: {0} float32[2], y: output float32[8], z: output float32[2]) task t: 4 {{
        for l in 0..8 vector {{ if 8*t + l < 12 {{ y[l] += x[t]  z[t] += y[l] }} }}
      }})",
                                  space));
    kernels.push_back(fmt::format(R"(
      kernel concatenate(a: {0} int32[5], b: {0} int32[14], c: {0} int32[5], y: output int32[24])
          task t: 3 {{
        for l in 0..8 vector {{
          y[8*t + l] = if t < 1 and l < 5 then a[l]
                       else if 8*t + l < 19 then b[8*t + l - 5] else c[8*t + l - 19]
        }}
      }})",
                                  space));
  }
  expect_text_as_interpreted(kernels);
}

TEST(Access, ReductionsAcrossLanes) {
  std::vector<Case> cases;
  for (const std::string type : {"float32", "int8", "uint64"}) {
    for (const int lanes : {2, 6, 16}) {
      const Kernel kernel = parse_kernel(fmt::format(R"(
        kernel k(x: input {0}[{1}], y: output {0}[18]) task t: 3 {{
          for l in 0..{1} vector {{
            y[t] += x[l] * x[l]
            y[t + 3] += x[0]
            if l < 4*t {{ y[t + 6] *= x[l]  y[t + 9] min= x[l] }}
            if l >= 1 {{ y[t + 12] max= x[l] }}
            if l >= t and l <= t {{ y[t + 15] = x[l] }}
          }}
        }})",
                                                     type, lanes));
      cases.push_back({kernel, {}, {{}, {.either_zero = true}}});
      if (type != "float32") continue;
      cases.push_back({kernel, small_arguments(kernel), {{}, {.either_zero = true}}});
      cases.back().arguments[0].set(lanes - 1, Scalar::from_float(DType::Float32, NAN));
    }
  }
  expect_as_interpreted(cases);
}

TEST(Access, CheckedIndicesFailOnlyWhereTheyAreEvaluated) {
  std::vector<Case> cases;
  for (const std::string body : {
           "y[l] = x[checked(ids[l], 9)]",
           "y[checked(ids[l], 9)] += x[l]",
           "if l < 4 { y[l] = x[checked(ids[l], 9)] }",
           "if l < 4*t { y[l] = x[checked(ids[l], 9)] }",
           "if l >= 4*t + 2 { y[l] = x[checked(ids[4*t], 9)] }",
           "y[l] = if t < 1 then x[checked(ids[4*t], 9)] else 1.0",
           "if t < 1 { if checked(ids[4*t], 9) >= 1 { y[l] = 2.0 } }",
           "if l < 4 { if checked(ids[l], 9) >= 2 { y[l] = 2.0 } }",
       }) {
    for (const std::string kind : {"", "vector"}) {
      const Kernel kernel = parse_kernel(fmt::format(
          "kernel k(ids: input int64[6], x: input float32[9], y: output float32[9]) task t: 2 {{"
          "  for l in 0..6 {} {{ {} }} }}",
          kind, body));
      for (const int64_t fifth : {int64_t{8}, int64_t{9}, int64_t{-1}, int64_t{1} << 32}) {
        std::vector<Array> arguments = small_arguments(kernel);
        std::vector<Scalar> ids;
        for (const int64_t id : std::initializer_list<int64_t>{3, 0, 3, 8, fifth, 1}) {
          ids.push_back(Scalar::from_int(DType::Int64, id));
        }
        arguments[0] = array_of(DType::Int64, ids);
        cases.push_back({kernel, arguments});
      }
    }
  }
  expect_as_interpreted(cases);
}

TEST(Access, IndexArithmeticRoundsDownAndKeepsItsWidth) {
  std::vector<std::string> kernels;
  for (const std::string kind : {"", "vector"}) {
    kernels.push_back(fmt::format(R"(
      kernel k(a: output int64[40], b: output int64[40], c: output int64[40]) task t: 4 {{
        for l in 0..10 {} {{
          a[10*t + l] = index((l - 7*t) / 3 + 100*((l - 7*t) % 5) + 1000*((3*l - 9*t) / 4))
          b[10*t + l] = index((3000000007*l - t) / 7 + (l - 3*t) % 8)
          c[10*t + l] = index(max(l - 3000000000*t, -5) + min(l, 2*t) + (l - t) % 5000000000)
        }}
      }})",
                                  kind));
  }
  expect_text_as_interpreted(kernels);
}

TEST(Access, LoopsLetsAndStoresBetweenLoads) {
  expect_text_as_interpreted({R"(
    kernel bounds(x: input int32[5], y: output int32[8]) task t: 8 {
      let h: 4 = t / 2
      for k: 5 in max(0, 2 - h)..min(5, 7 - 2*h) { y[t] += x[k] }
      if t % 2 >= 1 { y[t] *= x[h] }
    })",
                              R"(
    kernel in_place(y: output float32[9]) {
      for k in 0..8 ordered { y[k + 1] = y[k] + y[k + 1] }
      for l in 0..4 vector { y[l] = y[l] + y[8]  y[l + 4] = y[l] + y[8] }
    })"});
}

TEST(Access, LocalBuffers) {
  std::vector<std::string> kernels;
  for (const std::string body : {
           // Whole slots of odd widths, with a scalar read of one lane.
           R"(for l in 0..10 vector { acc[l] = 0.0 }  for l in 0..6 vector { acc[l + 10] = 1.0 }
              for k in 0..4 { for l in 0..10 vector { acc[l] += x[k + l] * x[k] }
                              for l in 0..6 vector { acc[l + 10] += acc[3] } }
              for l in 0..10 vector { y[16*t + l] = acc[l] }
              for l in 0..6 vector { y[16*t + l + 10] = acc[l + 10] })",
           // Parts of a slot.
           R"(for l in 0..16 vector { acc[l] = x[l] }
              for l in 0..16 vector { if l < 5*t { acc[l] += 3.0 } if l >= 14 { acc[l] = 7.0 } }
              for l in 0..3 vector { if l < t + 1 { acc[l + 5] max= acc[l + 9] } }
              for l in 0..4 vector { acc[15] += x[l] }
              acc[2] = acc[1]
              for l in 0..16 vector { y[16*t + l] = acc[l] })",
           // Overlapping accesses, and offsets that vary: both need the stack.
           R"(for l in 0..8 vector { acc[l] = x[l]  acc[l + 8] = 2.0 }
              for l in 0..8 vector { y[16*t + l] = acc[l + 3] })",
           R"(for k in 0..16 { acc[k] = x[k] }
              for l in 0..16 vector { y[16*t + l] = acc[15 - l] + acc[t] })",
       }) {
    kernels.push_back(
        fmt::format("kernel k(x: input float32[16], y: output float32[48]) task t: 3 {{"
                    "  local acc: float32[16] {} }}",
                    body));
  }
  kernels.emplace_back(R"(
    kernel flags(x: input int8[64], y: output bool[64]) {
      local seen: bool[64]
      local large: int8[20000]
      for k in 0..64 { large[300*k] = x[k] }
      for l in 0..64 vector { seen[l] = large[300*l] < x[0]  y[l] = ~seen[l] }
      for l in 0..64 vector { y[0] max= seen[l] }
    })");
  expect_text_as_interpreted(kernels);
}

}  // namespace
}  // namespace plait::codegen
