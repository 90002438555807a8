#include "target.h"

#include <fmt/format.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "plait/codegen/llvm.h"
#include "plait/ir/error.h"
#include "plait/target/chips.h"

namespace plait::codegen {
namespace {

using Subtarget = std::unique_ptr<llvm::MCSubtargetInfo>;

// How the target registry takes a triple.
#if LLVM_VERSION_MAJOR >= 22
using TripleName = llvm::Triple;
#else
using TripleName = llvm::StringRef;
#endif

const llvm::Target& back_end(const std::string& triple) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeRISCVTargetInfo();
    LLVMInitializeRISCVTarget();
    LLVMInitializeRISCVTargetMC();
    LLVMInitializeRISCVAsmPrinter();
  });
  std::string reason;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(TripleName(triple), reason);
  if (target == nullptr) fail(ErrorKind::Unsupported, "no back end for '{}': {}", triple, reason);
  return *target;
}

Subtarget subtarget_of(const Machine& machine) {
  return Subtarget(
      back_end(machine.triple)
          .createMCSubtargetInfo(TripleName(machine.triple), machine.cpu, machine.features));
}

/// LLVM applies them in order. Sorting puts each "-" last, where no "+" can imply it again.
Machine with_features(Machine machine, std::vector<std::string> features) {
  std::ranges::sort(features);
  machine.features = fmt::to_string(fmt::join(features, ","));
  return machine;
}

Machine native_machine() {
  const Machine core{.triple = llvm::sys::getProcessTriple(),
                     .cpu = llvm::sys::getHostCPUName().str()};
  if (llvm::Triple(core.triple).isAArch64()) {
    return with_hwcaps(core, getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
  }
  std::vector<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  return with_features(core, std::move(features));
}

Machine named_machine(std::string_view cpu) {
  const llvm::Triple host(llvm::sys::getProcessTriple());
  if (cpu == "generic") return {.triple = host.str(), .cpu = host.isX86() ? "x86-64" : "generic"};
  for (const auto architecture : {llvm::Triple::x86_64, llvm::Triple::aarch64}) {
    llvm::Triple triple = host;
    if (architecture != host.getArch()) triple.setArch(architecture);
    // Asking for an unknown CPU makes LLVM print a warning, so ask a nameless one about it.
    if (!subtarget_of({.triple = triple.str()})->isCPUStringValid(cpu)) continue;
    Machine machine{.triple = triple.str(), .cpu = std::string(cpu)};
    if (triple.isX86() && !subtarget_of(machine)->checkFeatures("+64bit")) {
      fail(ErrorKind::Unsupported, "cpu '{}' is a 32-bit CPU; expected a 64-bit one", cpu);
    }
    return machine;
  }
  fail(ErrorKind::Value,
       "unknown cpu '{}'; expected 'native', 'generic' (whose C builds for any chip), '{}', or "
       "LLVM's name for an x86-64 or AArch64 CPU, such as 'x86-64-v3', 'znver4' or 'cortex-a76'",
       cpu, fmt::join(chip_names(), "', '"));
}

int x86_vector_bits(const llvm::MCSubtargetInfo& subtarget) {
  if (subtarget.checkFeatures("+avx512bw,+avx512vl")) return 512;
  return subtarget.checkFeatures("+avx2") ? 256 : 128;
}

Machine family_of(const llvm::MCSubtargetInfo& subtarget) {
  return find_family(llvm::Triple::getArchTypeName(subtarget.getTargetTriple().getArch()),
                     [&](std::string_view features) { return subtarget.checkFeatures(features); });
}

/// The model of a CPU that has only its names so far.
Machine described(Machine named) {
  Machine machine = family_of(*subtarget_of(named));
  machine.triple = std::move(named.triple);
  machine.cpu = std::move(named.cpu);
  machine.features = std::move(named.features);
  return machine;
}

/// The system reports 0 for a size that it does not know.
void measure(Caches& caches) {
  if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) caches.l1_bytes = bytes;
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) caches.l2_bytes = bytes;
}

/// A CPU's other features are tuning hints, or system instructions that hypervisors often hide.
bool is_used_by_kernels(std::string_view feature) {
  static constexpr std::array kFamilies = {
      "avx",  "bmi",   "egpr", "f16c", "fma",  "gfni",    "lzcnt",    "movbe",  "ndd",  "popcnt",
      "sse3", "ssse3", "sse4", "tbm",  "xop",  "bf16",    "cssc",     "i8mm",   "mops", "neon",
      "sha3", "sme",   "sve",  "rdm",  "ccmp", "dotprod", "fullfp16", "fp16fml"};
  return std::ranges::any_of(kFamilies, [&](auto family) { return feature.starts_with(family); });
}

}  // namespace

Machine with_hwcaps(Machine core, uint64_t hwcap, uint64_t hwcap2) {
  // Every extension that kernels may use, with its bit in Linux's <asm/hwcap.h>. Without one, LLVM
  // also drops those that build on it.
  const std::initializer_list<std::pair<const char*, uint64_t>> extensions = {
      {"fullfp16", hwcap >> 10}, {"rdm", hwcap >> 12},   {"sha3", hwcap >> 17},
      {"dotprod", hwcap >> 20},  {"sve", hwcap >> 22},   {"fp16fml", hwcap >> 23},
      {"sve2", hwcap2 >> 1},     {"i8mm", hwcap2 >> 13}, {"bf16", hwcap2 >> 14},
      {"sme", hwcap2 >> 23},     {"cssc", hwcap2 >> 34}, {"sve2p1", hwcap2 >> 36},
      {"sme2", hwcap2 >> 37},    {"mops", hwcap2 >> 43}};
  std::vector<std::string> features;
  for (const auto& [name, bits] : extensions) {
    features.push_back(fmt::format("{}{}", (bits & 1) != 0 ? '+' : '-', name));
  }
  return described(with_features(std::move(core), std::move(features)));
}

Machine find_machine(std::string_view cpu) {
  if (const std::optional<Machine> chip = find_chip(cpu)) return *chip;
  Machine machine = described(cpu == "native" ? native_machine() : named_machine(cpu));
  if (cpu == "native") measure(machine.caches);
  return machine;
}

bool has_back_end(const Machine& machine) { return llvm::Triple(machine.triple).isArch64Bit(); }

std::unique_ptr<llvm::TargetMachine> make_target(const Machine& machine) {
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  options.MCOptions.AsmVerbose = true;  // Marks loops and spills in the assembly text.
  // A RISC-V row is named for its extensions, and LLVM has those as features.
  const bool is_riscv = llvm::Triple(machine.triple).isRISCV();
  if (is_riscv) options.MCOptions.ABIName = "lp64d";
  return std::unique_ptr<llvm::TargetMachine>(
      back_end(machine.triple)
          .createTargetMachine(TripleName(machine.triple), is_riscv ? "generic-rv64" : machine.cpu,
                               machine.features, options, llvm::Reloc::PIC_, llvm::CodeModel::Small,
                               llvm::CodeGenOptLevel::Default));
}

Capabilities capabilities_of(const llvm::TargetMachine& target) {
  const llvm::MCSubtargetInfo& subtarget = *target.getMCSubtargetInfo();
  if (target.getTargetTriple().isRISCV())
    return {.fused_multiply_add = true, .mask_registers = true, .masked_words = true};
  if (target.getTargetTriple().isAArch64()) {
    return {.fused_multiply_add = true,
            .half_casts = true,
            .nan_min_max = true,
            .vector_dot = family_of(subtarget).vector_dot};
  }
  return {.fused_multiply_add = subtarget.checkFeatures("+fma"),
          .half_casts = subtarget.checkFeatures("+f16c"),
          .mask_registers = subtarget.checkFeatures("+avx512bw,+avx512vl"),
          .masked_words = subtarget.checkFeatures("+avx"),
          .broadcast_operands = subtarget.checkFeatures("+avx512vl"),
          .byte_permutes = subtarget.checkFeatures("+avx512vbmi"),
          .vector_dot = family_of(subtarget).vector_dot,
          .x86_vector_bits = x86_vector_bits(subtarget)};
}

void require_runnable(const Machine& machine) {
  const Machine host = native_machine();
  const llvm::Triple wanted(machine.triple);
  const llvm::Triple present(host.triple);
  if (wanted.getArch() != present.getArch()) {
    fail(ErrorKind::Unsupported, "cannot run code for cpu '{}' here: it is {}, and this CPU is {}",
         machine.cpu, wanted.getArchName().str(), present.getArchName().str());
  }
  const llvm::FeatureBitset available = subtarget_of(host)->getFeatureBits();
  std::vector<std::string_view> missing;
  for (const auto& feature : subtarget_of(machine)->getEnabledProcessorFeatures()) {
    if (!available[feature.Value] && is_used_by_kernels(feature.Key)) {
      missing.emplace_back(feature.Key);
    }
  }
  if (!missing.empty()) {
    fail(ErrorKind::Unsupported, "cannot run code for cpu '{}' here: this CPU ({}) lacks {}",
         machine.cpu, host.cpu, fmt::join(missing, ", "));
  }
}

}  // namespace plait::codegen
