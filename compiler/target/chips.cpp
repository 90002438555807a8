// Every chip that Plait plans for. To add one, add a row; what it leaves out keeps its default.
#include "plait/target/chips.h"

#include <algorithm>

#include "plait/ir/error.h"

namespace plait {
namespace {

// A float operation that the C library does with integers.
constexpr double kSoftFloat = 45;

// The sums, the weights of one term, one input and two pointers must fit the registers.
struct ScalarTile {
  int64_t rows, channels, sums_of_one_row, unrolled_terms;
};

Machine scalar_core(std::string triple, std::string cpu, const ScalarTile& tile, Timings timings) {
  return {.triple = std::move(triple),
          .cpu = std::move(cpu),
          .vector_bytes = 0,
          .vector_registers = 10,
          .dot_unit = DotUnit::Scalar,
          .dot_tiles = {.lanes = 4,
                        .channel_lanes = tile.channels,
                        .rows = tile.rows,
                        .channels = tile.channels,
                        .dense_channels = tile.sums_of_one_row,
                        .depthwise_rows = 1,
                        .unrolled_vectors = tile.unrolled_terms},
          .goal = Goal::Ram,
          .timings = timings};
}

Machine without_long_multiply(Machine core) {
  core.has_long_multiply = false;
  return core;
}

Machine dsp_core(std::string triple, std::string cpu, Timings timings) {
  return {.triple = std::move(triple),
          .cpu = std::move(cpu),
          .vector_bytes = 0,
          .vector_registers = 10,
          .dot_unit = DotUnit::Dsp,
          .dot_tiles = {.lanes = 4,
                        .rows = 3,
                        .channels = 2,
                        .dense_channels = 4,
                        .depthwise_rows = 1,
                        .unrolled_vectors = 18,
                        .shared_input = DType::Int16},
          .goal = Goal::Ram,
          .timings = timings};
}

Machine helium_core(std::string cpu, Timings timings) {
  return {.triple = "thumbv8.1m.main-none-eabi",
          .cpu = std::move(cpu),
          .vector_bytes = 16,
          .vector_registers = 8,
          .dot_unit = DotUnit::Mve,
          .dot_tiles = {.lanes = 16,
                        .rows = 2,
                        .channels = 4,
                        .dense_channels = 8,
                        .depthwise_rows = 3,
                        .unrolled_vectors = 40},
          .goal = Goal::Ram,
          .timings = timings};
}

// A vector is a group of four registers, of at least 128 bits each. One group is left for masks.
Machine rvv_core(std::string triple, std::string cpu, Goal goal) {
  return {.triple = std::move(triple),
          .cpu = std::move(cpu),
          .features = "+m,+a,+f,+d,+c,+v",
          .vector_bytes = 64,
          .vector_registers = 7,
          .dot_unit = DotUnit::Rvv,
          .dot_tiles = {.lanes = 16,
                        .channel_lanes = 16,
                        .rows = 6,
                        .channels = 16,
                        .dense_channels = 64,
                        .depthwise_rows = 1,
                        .unrolled_vectors = 4},
          .goal = goal,
          .timings = {0.4, 0.8, 3, 4}};
}

const std::vector<Machine>& chips() {
  static const std::vector<Machine> kChips{
      without_long_multiply(scalar_core("thumbv6m-none-eabi", "cortex-m0plus", {1, 4, 4, 8},
                                        {6, 10, 3.5, 2 * kSoftFloat})),
      scalar_core("thumbv7m-none-eabi", "cortex-m3", {4, 2, 8, 8}, {3.2, 5.5, 1.2, kSoftFloat}),
      dsp_core("thumbv7em-none-eabi", "cortex-m4", {1.25, 3.2, 1, 2}),
      dsp_core("thumbv7em-none-eabi", "cortex-m7", {0.65, 1.7, 0.6, 1.2}),
      dsp_core("thumbv8m.main-none-eabi", "cortex-m33", {1.1, 2.8, 0.9, 1.8}),
      helium_core("cortex-m55", {0.15, 1, 1, 1.5}),
      helium_core("cortex-m85", {0.14, 0.8, 0.7, 1}),
      scalar_core("riscv32-unknown-elf", "rv32imc", {4, 4, 8, 2}, {3, 6, 1.2, kSoftFloat}),
      rvv_core("riscv32-unknown-elf", "rv32gcv", Goal::Ram),
      rvv_core("riscv64-unknown-linux-gnu", "rv64gcv", Goal::Cycles),
  };
  return kChips;
}

struct Family {
  std::string_view architecture;
  std::string_view features;
  Machine machine;
};

// A CPU belongs to the first whose features it has.
const std::vector<Family>& families() {
  constexpr Caches kServer{.l2_bytes = int64_t{1} << 20};
  using enum VectorDot;
  static const std::vector<Family> kFamilies{
      {"x86_64",
       "+avx512bw,+avx512vl,+avx512vnni",
       {.vector_bytes = 64, .vector_registers = 32, .vector_dot = MixedBytes, .caches = kServer}},
      {"x86_64",
       "+avx512f",
       {.vector_bytes = 64, .vector_registers = 32, .vector_dot = Halfwords, .caches = kServer}},
      {"x86_64", "+avxvnni", {.vector_bytes = 32, .vector_dot = MixedBytes}},
      {"x86_64", "+avx", {.vector_bytes = 32, .vector_dot = Halfwords}},
      {"x86_64", "", {.vector_dot = Halfwords}},
      {"aarch64", "+dotprod", {.vector_registers = 32, .vector_dot = SignedBytes}},
      {"aarch64", "", {.vector_registers = 32}},
  };
  return kFamilies;
}

}  // namespace

std::optional<Machine> find_chip(std::string_view cpu) {
  const auto chip = std::ranges::find(chips(), cpu, &Machine::cpu);
  return chip == chips().end() ? std::nullopt : std::optional(*chip);
}

std::vector<std::string> chip_names() {
  std::vector<std::string> names;
  for (const Machine& chip : chips()) names.push_back(chip.cpu);
  return names;
}

Machine for_any_chip(Machine host) {
  const Machine core = scalar_core("", "", {4, 2, 8, 1}, {});
  host.dot_unit = core.dot_unit;
  host.dot_tiles = core.dot_tiles;
  return host;
}

Machine find_family(std::string_view architecture,
                    const std::function<bool(std::string_view features)>& has) {
  for (const Family& family : families()) {
    if (family.architecture == architecture && (family.features.empty() || has(family.features)))
      return family.machine;
  }
  fail(ErrorKind::Unsupported, "no back end for '{}'", architecture);
}

}  // namespace plait
