#include "harness.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <random>

#include "plait/ir/error.h"
#include "plait/ir/interpreter.h"
#include "plait/ir/text.h"

namespace plait::codegen {
namespace {

enum class Fence : uint8_t { Before, After };

/// Copies that start, or end, at a page that faults when touched.
std::vector<Array> fenced_copies(const std::vector<Array>& arrays, Fence fence) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  std::vector<Array> copies;
  for (const Array& array : arrays) {
    const int64_t usable = round_up(array.bytes(), page);
    const size_t total = usable + (2 * page);
    auto* mapping = static_cast<std::byte*>(
        mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping + page, usable, PROT_READ | PROT_WRITE);
    std::byte* data = mapping + page + (fence == Fence::After ? usable - array.bytes() : 0);
    std::copy_n(array.data.get(), array.bytes(), data);
    copies.push_back(
        {array.dtype, array.shape, {data, [=](std::byte*) { munmap(mapping, total); }}});
  }
  return copies;
}

bool is_close(Scalar actual, Scalar expected, Tolerance tolerance) {
  if (actual == expected) return true;
  if (!is_float(actual.dtype())) return false;
  const double got = actual.as_float();
  const double wanted = expected.as_float();
  if (std::isnan(got) || std::isnan(wanted)) return std::isnan(got) && std::isnan(wanted);
  if (got == 0 && wanted == 0) return tolerance.either_zero;
  double reach = wanted;
  for (int step = 0; step < tolerance.ulps && reach != got; ++step) {
    reach = actual.dtype() == DType::Float64
                ? std::nextafter(reach, got)
                : std::nextafter(static_cast<float>(reach), static_cast<float>(got));
  }
  return reach == got && std::isfinite(got) && std::isfinite(wanted);
}

std::string describe(Scalar value) {
  return is_float(value.dtype()) ? fmt::format("{}", value.as_float())
                                 : fmt::format("{}", value.as_int());
}

testing::AssertionResult matches(const Array& actual, const Array& expected, Tolerance tolerance) {
  if (std::memcmp(actual.data.get(), expected.data.get(), actual.bytes()) == 0) {
    return testing::AssertionSuccess();
  }
  for (int64_t position = 0; position < actual.size(); ++position) {
    const bool is_same = actual.dtype == DType::Bool
                             ? actual.data.get()[position] == expected.data.get()[position]
                             : is_close(actual.get(position), expected.get(position), tolerance);
    if (!is_same) {
      return testing::AssertionFailure()
             << fmt::format("element {} is {}, not {}", position, describe(actual.get(position)),
                            describe(expected.get(position)));
    }
  }
  return testing::AssertionSuccess();
}

/// None if a checked index is out of range.
std::optional<std::vector<Array>> interpreted(const Kernel& kernel,
                                              const std::vector<Array>& arguments) {
  std::vector<Array> results = fenced_copies(arguments, Fence::Before);
  try {
    interpret(kernel, results);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Index) throw;
    return std::nullopt;
  }
  return results;
}

}  // namespace

const std::vector<Machine>& runnable_machines() {
  static const std::vector<Machine> machines = [] {
    std::vector<Machine> found = {find_machine("native"), find_machine("generic")};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) found.push_back(find_machine("x86-64-v3"));
#endif
    return found;
  }();
  return machines;
}

Array array_of(DType type, const std::vector<Scalar>& values) {
  Array array = Array::allocate(type, {std::ssize(values)});
  for (int64_t position = 0; position < array.size(); ++position) {
    array.set(position, cast(type, values[position]));
  }
  return array;
}

std::vector<Array> small_arguments(const Kernel& kernel) {
  std::mt19937 random(1);
  std::vector<Array> arguments;
  for (const Buffer& parameter : kernel.parameters) {
    std::vector<Scalar> values(parameter->size);
    for (Scalar& value : values) {
      value = Scalar::from_int(parameter->dtype, static_cast<int64_t>(random() % 9) - 4);
    }
    arguments.push_back(array_of(parameter->dtype, values));
  }
  return arguments;
}

int32_t call(KernelFunction function, const Kernel& kernel, const std::vector<Array>& arguments) {
  std::vector<void*> pointers;
  for (const Array& argument : arguments) pointers.push_back(argument.data.get());
  return function(pointers.data(), 0, kernel.task.extent(), 0);
}

void expect_as_interpreted(const std::vector<Case>& cases) {
  std::vector<Kernel> kernels;
  for (const Case& test : cases) kernels.push_back(test.kernel);
  std::vector<LoadedKernels> loaded;
  for (const Machine& machine : runnable_machines())
    loaded.push_back(jit_compile(kernels, machine));

  for (size_t number = 0; number < cases.size(); ++number) {
    const auto& [kernel, given, tolerances] = cases[number];
    const std::vector<Array> arguments = given.empty() ? small_arguments(kernel) : given;
    const auto expected = interpreted(kernel, arguments);
    for (size_t machine = 0; machine < loaded.size(); ++machine) {
      SCOPED_TRACE(runnable_machines()[machine].cpu);
      for (const Fence fence : {Fence::Before, Fence::After}) {
        const std::vector<Array> actual = fenced_copies(arguments, fence);
        ASSERT_EQ(call(loaded[machine].functions[number], kernel, actual), expected ? 0 : 1)
            << to_string(kernel);
        for (size_t position = 0; expected && position < actual.size(); ++position) {
          ASSERT_TRUE(matches(actual[position], (*expected)[position],
                              tolerances.empty() ? Tolerance() : tolerances[position]))
              << "in " << kernel.parameters[position]->name << " of " << to_string(kernel);
        }
      }
    }
  }
}

void expect_text_as_interpreted(const std::vector<std::string>& kernels) {
  std::vector<Case> cases;
  for (const std::string& text : kernels) cases.push_back({parse_kernel(text)});
  expect_as_interpreted(cases);
}

}  // namespace plait::codegen
