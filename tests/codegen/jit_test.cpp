#include <gmock/gmock.h>

#include <fstream>
#include <future>

#include "harness.h"
#include "plait/ir/error.h"
#include "plait/ir/text.h"

namespace plait::codegen {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

Kernel stamp() {
  return parse_kernel(
      "kernel stamp(y: output int64[4]) task t: 4 worker w: 8 { y[t] = index(10*w + t) }");
}

std::vector<int64_t> run_stamp(KernelFunction function, int64_t begin, int64_t end) {
  std::vector<int64_t> values(4, -1);
  void* const argument = values.data();
  EXPECT_EQ(function(&argument, begin, end, 7), 0);
  return values;
}

TEST(Machine, NamesGiveTheirVectors) {
  auto vectors = [](std::string_view cpu) {
    const Machine machine = find_machine(cpu);
    return std::pair(machine.vector_bytes, machine.vector_registers);
  };
  EXPECT_EQ(vectors("x86-64"), std::pair(16, 16));
  EXPECT_EQ(vectors("x86-64-v3"), std::pair(32, 16));
  EXPECT_EQ(vectors("znver4"), std::pair(64, 32));
  EXPECT_EQ(vectors("cortex-a76"), std::pair(16, 32));
  EXPECT_THAT(find_machine("znver4").triple, StartsWith("x86_64"));
  EXPECT_THAT(find_machine("neoverse-n1").triple, StartsWith("aarch64"));
}

TEST(Machine, OtherNamesAreRefusedQuietly) {
  testing::internal::CaptureStderr();
  for (const std::string cpu : {"zen9", "", "help", "+avx2", "i386", "pentium4"}) {
    EXPECT_THAT([&] { find_machine(cpu); }, ThrowsMessage<Error>(HasSubstr("'" + cpu + "'")));
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(Jit, RefusesCodeThatThisCpuCannotRun) {
  const Kernel kernel = stamp();
  // No CPU is of both architectures, or has both XOP and AVX-512.
  Machine chimera = find_machine("bdver2");
  chimera.features = "+avx512f";
  const bool is_x86 = find_machine("native").triple.starts_with("x86_64");
  for (const Machine& machine : {chimera, find_machine(is_x86 ? "cortex-a76" : "znver4")}) {
    EXPECT_THAT([&] { jit_compile({&kernel, 1}, machine); },
                ThrowsMessage<Error>(HasSubstr("cannot run code for cpu '" + machine.cpu)));
  }
}

TEST(Jit, RunsTheTasksItIsGiven) {
  const Kernel kernel = stamp();
  const LoadedKernels loaded = jit_compile({&kernel, 1}, find_machine("native"));
  EXPECT_THAT(run_stamp(loaded.functions[0], 1, 3), ElementsAre(-1, 71, 72, -1));
  EXPECT_THAT(run_stamp(loaded.functions[0], 2, 2), ElementsAre(-1, -1, -1, -1));
  EXPECT_TRUE(jit_compile({}, find_machine("native")).functions.empty());
}

TEST(Jit, AnyTextIsAKernelName) {
  std::vector<Kernel> kernels;
  for (const std::string& name : std::vector<std::string>{"", "memset", "memset", "llvm.trap",
                                                          "a\n\t.quad \"é", std::string(1, '\0')}) {
    kernels.push_back(stamp());
    kernels.back().name = name;
  }
  const LoadedKernels loaded = jit_compile(kernels, find_machine("native"));
  for (const KernelFunction function : loaded.functions) {
    EXPECT_THAT(run_stamp(function, 0, 4), ElementsAre(70, 71, 72, 73));
  }
  EXPECT_THAT(assembly_text(kernels, find_machine("native")), testing::Not(HasSubstr(".quad \"")));
}

TEST(Jit, ParametersMayBeTheSameMemory) {
  const Kernel kernel = parse_kernel(R"(
    kernel k(x: input int64[4], y: output int64[4]) { for i in 0..4 ordered { y[i] += x[0] } })");
  std::vector<int64_t> values = {1, 1, 1, 1};
  const std::vector<void*> arguments = {values.data(), values.data()};
  jit_compile({&kernel, 1}, find_machine("native")).functions[0](arguments.data(), 0, 1, 0);
  EXPECT_THAT(values, ElementsAre(2, 3, 3, 3));
}

TEST(Jit, CompilesOnSeveralThreadsAtOnce) {
  const std::vector<Kernel> kernels(3, stamp());
  std::vector<std::future<LoadedKernels>> results;
  for (int thread = 0; thread < 4; ++thread) {
    results.push_back(std::async(std::launch::async,
                                 [&] { return jit_compile(kernels, find_machine("native")); }));
  }
  for (auto& result : results) {
    EXPECT_THAT(run_stamp(result.get().functions[2], 0, 4), ElementsAre(70, 71, 72, 73));
  }
}

bool is_executable(KernelFunction function) {
  const auto address = reinterpret_cast<uintptr_t>(function);
  std::ifstream maps("/proc/self/maps");
  uintptr_t begin = 0;
  uintptr_t end = 0;
  char dash = 0;
  std::string permissions;
  for (std::string rest;
       maps >> std::hex >> begin >> dash >> end >> permissions && std::getline(maps, rest);) {
    if (begin <= address && address < end) return permissions[2] == 'x';
  }
  return false;
}

TEST(Jit, DroppingTheCodeUnmapsIt) {
  const Kernel kernel = stamp();
  LoadedKernels loaded = jit_compile({&kernel, 1}, find_machine("native"));
  EXPECT_TRUE(is_executable(loaded.functions[0]));
  loaded.code.reset();
  EXPECT_FALSE(is_executable(loaded.functions[0]));
}

}  // namespace
}  // namespace plait::codegen
