// Runs compiled kernels between inaccessible pages, and compares them with the interpreter.
#pragma once

#include <vector>

#include "plait/codegen/llvm.h"

namespace plait::codegen {

/// Those of native, x86-64-v3 and generic that this CPU can run.
const std::vector<Machine>& runnable_machines();

Array array_of(DType type, const std::vector<Scalar>& values);
/// Seeded whole numbers in [-4, 4], with which float arithmetic is exact in any order.
std::vector<Array> small_arguments(const Kernel& kernel);

/// Runs every task, in place. Returns the kernel's status.
int32_t call(KernelFunction function, const Kernel& kernel, const std::vector<Array>& arguments);

/// How far a float result may be from the interpreter's. NaN always matches NaN.
struct Tolerance {
  int ulps = 0;
  bool either_zero = false;
};

struct Case {
  Kernel kernel;
  std::vector<Array> arguments;       // Empty for small_arguments.
  std::vector<Tolerance> tolerances;  // For each parameter; empty for none.
};

/// On every runnable machine, each kernel must fail where the interpreter does, and otherwise leave
/// every argument as the interpreter does.
void expect_as_interpreted(const std::vector<Case>& cases);
/// For kernels as text, on small_arguments.
void expect_text_as_interpreted(const std::vector<std::string>& kernels);

}  // namespace plait::codegen
