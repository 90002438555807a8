// Kernels to optimized LLVM IR, and on to machine code.
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/Threading.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>
#include <llvm/Transforms/Scalar/LICM.h>
#include <llvm/Transforms/Scalar/SimplifyCFG.h>
#include <llvm/Transforms/Utils/Mem2Reg.h>

#include <atomic>
#include <future>

#include "emit.h"
#include "entry.h"
#include "inner_loops.h"
#include "plait/codegen/llvm.h"
#include "plait/ir/error.h"
#include "plait/ir/interrupt.h"

namespace plait::codegen {
namespace {

/// Vectors and unrolling are explicit in TIR, so little is left to do. LLVM's usual pipeline would
/// take several times as long, and would undo the form of addresses and of minima and maxima.
void optimize(llvm::Module& module, llvm::TargetMachine& target) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&target);
  builder.registerModuleAnalyses(modules);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);

  llvm::FunctionPassManager passes;
  passes.addPass(llvm::PromotePass());
  passes.addPass(llvm::EarlyCSEPass());
  passes.addPass(llvm::SimplifyCFGPass());
  passes.addPass(llvm::createFunctionToLoopPassAdaptor(llvm::LICMPass(llvm::LICMOptions()),
                                                       /*UseMemorySSA=*/true));
  llvm::createModuleToFunctionPassAdaptor(std::move(passes)).run(module, modules);
  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) tune_inner_loops(function, capabilities_of(target));
  }
}

/// The back end's passes, without the slow ones that do nothing for these kernels. LLVM's own
/// switches for them are global to the process.
class BackEndPasses : public llvm::legacy::PassManager {
 public:
  explicit BackEndPasses(const llvm::Triple& triple) : is_x86_(triple.isX86()) {}

  void add(llvm::Pass* pass) override {
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    if (info != nullptr && is_unwanted(info->getPassArgument())) {
      delete pass;
    } else {
      PassManager::add(pass);
    }
  }

 private:
  // tune_inner_loops replaces the first. CPUs that reorder instructions have no use for the second.
  // The third hoists the next step's loads into a tile that has no register for them.
  bool is_unwanted(llvm::StringRef name) const {
    return name == "loop-reduce" || name == "post-RA-sched" ||
           (is_x86_ && name == "machine-scheduler");
  }

  bool is_x86_;
};

/// For one thread at a time.
class Compiler {
 public:
  explicit Compiler(const Machine& machine) : target_(make_target(machine)) {}

  /// `first` is the position of the first of `kernels` in their program.
  std::unique_ptr<llvm::Module> build(std::span<const Kernel> kernels, size_t first = 0) {
    auto module = std::make_unique<llvm::Module>("plait", context_);
#if LLVM_VERSION_MAJOR >= 21
    module->setTargetTriple(target_->getTargetTriple());
#else
    module->setTargetTriple(target_->getTargetTriple().str());
#endif
    module->setDataLayout(target_->createDataLayout());
    size_t position = first;
    for (const Kernel& kernel : kernels) {
      emit_kernel(kernel, symbol_of(kernel, position++), capabilities_of(*target_), *module);
    }
    std::string faults;
    llvm::raw_string_ostream stream(faults);
    if (llvm::verifyModule(*module, &stream)) throw InternalError("invalid LLVM IR: " + faults);
    optimize(*module, *target_);
    return module;
  }

  std::string translate(llvm::Module& module, llvm::CodeGenFileType type) {
    llvm::SmallString<0> bytes;
    llvm::raw_svector_ostream stream(bytes);
    {
      // Assembly text is flushed when the passes are destroyed.
      BackEndPasses passes(target_->getTargetTriple());
      ensure(!target_->addPassesToEmitFile(passes, stream, nullptr, type),
             "every back end emits objects and assembly");
      passes.run(module);
    }
    return std::string(bytes);
  }

 private:
  llvm::LLVMContext context_;
  std::unique_ptr<llvm::TargetMachine> target_;
};

}  // namespace

std::vector<std::string> compile_objects(std::span<const Kernel> kernels, const Machine& machine) {
  std::vector<std::string> objects(kernels.size());
  std::atomic<size_t> next = 0;
  auto work = [&] {
    Compiler compiler(machine);
    for (size_t position = next++; position < kernels.size(); position = next++) {
      poll_interrupt();
      const auto module = compiler.build(kernels.subspan(position, 1), position);
      objects[position] = compiler.translate(*module, llvm::CodeGenFileType::ObjectFile);
    }
  };
  const size_t threads =
      std::min<size_t>(kernels.size(), llvm::hardware_concurrency().compute_thread_count());
  std::vector<std::future<void>> helpers;
  for (size_t thread = 1; thread < threads; ++thread) helpers.push_back(std::async(work));
  try {
    work();
  } catch (...) {
    next = kernels.size();  // The helpers are waited for, so they should start no more.
    throw;
  }
  for (auto& helper : helpers) helper.get();
  return objects;
}

std::string object_file(const Program& program, const Machine& machine, std::string_view name,
                        int threads, WeightsFile* weights) {
  Compiler compiler(machine);
  const auto module = compiler.build(program.kernels);
  add_entry(program, name, threads, weights, *module);
  return compiler.translate(*module, llvm::CodeGenFileType::ObjectFile);
}

std::string llvm_text(std::span<const Kernel> kernels, const Machine& machine) {
  Compiler compiler(machine);
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << *compiler.build(kernels);
  return text;
}

std::string assembly_text(std::span<const Kernel> kernels, const Machine& machine) {
  Compiler compiler(machine);
  return compiler.translate(*compiler.build(kernels), llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace plait::codegen
