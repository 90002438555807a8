// The LLVM generator. No LLVM header shows through this one.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/codegen/weights_file.h"
#include "plait/ir/program.h"
#include "plait/target/machine.h"

namespace plait::codegen {

/// The model of "native", "generic" or one of LLVM's CPU names. Throws Error for any other.
Machine find_machine(std::string_view cpu);
/// Whether there can be objects for it. A microcontroller gets only C.
bool has_back_end(const Machine& machine);
/// Throws Error, naming what is missing, unless this CPU can run `machine`'s code.
void require_runnable(const Machine& machine);

/// Runs a kernel's tasks [begin, end), given a pointer for each parameter and one to the wave.
/// Returns 0, or 1 if a checked index was out of range or an Invoke failed.
using KernelFunction = int32_t (*)(void* const* arguments, int64_t begin, int64_t end,
                                   int64_t worker);

struct LoadedKernels {
  std::vector<KernelFunction> functions;  // One for each kernel.
  std::shared_ptr<void> code;             // Keeps them in memory.
};

/// An object file for each kernel. Uses every available CPU.
std::vector<std::string> compile_objects(std::span<const Kernel> kernels, const Machine& machine);
/// Links those into this process. It needs only the kernels' names. `externs` has the address of
/// each function that they invoke.
LoadedKernels load_objects(std::span<const Kernel> kernels, std::span<const std::string> objects,
                           const std::map<std::string, void*>& externs = {});
/// Both. Throws Error if this CPU cannot run `machine`'s code.
LoadedKernels jit_compile(std::span<const Kernel> kernels, const Machine& machine);

/// A position-independent object that implements `c_header`, with the weights as read-only data
/// unless they go to a file.
std::string object_file(const Program& program, const Machine& machine, std::string_view name,
                        int threads, WeightsFile* weights = nullptr);

/// Optimized LLVM IR, and assembly. These work for any machine.
std::string llvm_text(std::span<const Kernel> kernels, const Machine& machine);
std::string assembly_text(std::span<const Kernel> kernels, const Machine& machine);

}  // namespace plait::codegen
