// Links compiled kernels into this process, with ORC.
#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#if LLVM_VERSION_MAJOR >= 20
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#endif
#if LLVM_VERSION_MAJOR >= 21
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>
#endif

#include <cmath>
#include <cstring>

#include "emit.h"
#include "plait/codegen/llvm.h"
#include "plait/ir/error.h"

namespace plait::codegen {
namespace {

namespace orc = llvm::orc;

void check(llvm::Error error) {
  if (error) throw InternalError("loading kernels: " + llvm::toString(std::move(error)));
}

template <class T>
T take(llvm::Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

/// Everything that a kernel can call. Rounding is a call on x86 without SSE4.1. Taking the
/// addresses here works even where libm was loaded privately, as a dependency of a Python
/// extension.
orc::SymbolMap library_symbols(orc::ExecutionSession& session,
                               const std::map<std::string, void*>& externs) {
  orc::SymbolMap symbols;
  auto add = [&](const std::string& name, auto* function) {
    symbols[session.intern(name)] = {orc::ExecutorAddr::fromPtr(function),
                                     llvm::JITSymbolFlags::Exported};
  };
  auto add_unary = [&](const std::string& name, double (*wide)(double), float (*narrow)(float)) {
    add(name, wide);
    add(name + "f", narrow);
  };
  auto add_binary = [&](const std::string& name, double (*wide)(double, double),
                        float (*narrow)(float, float)) {
    add(name, wide);
    add(name + "f", narrow);
  };
  add_unary("floor", floor, floorf);
  add_unary("ceil", ceil, ceilf);
  add_unary("rint", rint, rintf);
  add_unary("exp", exp, expf);
  add_unary("log", log, logf);
  add_unary("tanh", tanh, tanhf);
  add_unary("erf", erf, erff);
  add_unary("sin", sin, sinf);
  add_unary("cos", cos, cosf);
  add_binary("pow", pow, powf);
  add_binary("fmod", fmod, fmodf);
  add("memcpy", memcpy);
  add("memmove", memmove);
  add("memset", memset);
  for (const auto& [name, address] : externs) add(name, address);
  return symbols;
}

/// Owns the memory of the code that it loads.
class Loader {
 public:
  Loader()
      : session_(take(orc::SelfExecutorProcessControl::Create())),
        linker_(session_, session_.getExecutorProcessControl().getMemMgr()),
        library_(session_.createBareJITDylib("kernels")) {}
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader() { llvm::consumeError(session_.endSession()); }

  void define_library(const std::map<std::string, void*>& externs) {
    check(library_.define(orc::absoluteSymbols(library_symbols(session_, externs))));
  }

  KernelFunction load(const std::string& object, const std::string& symbol) {
    check(linker_.add(library_, llvm::MemoryBuffer::getMemBufferCopy(object)));
    return take(session_.lookup({&library_}, symbol)).getAddress().toPtr<KernelFunction>();
  }

 private:
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer linker_;
  orc::JITDylib& library_;
};

}  // namespace

LoadedKernels load_objects(std::span<const Kernel> kernels, std::span<const std::string> objects,
                           const std::map<std::string, void*>& externs) {
  const auto loader = std::make_shared<Loader>();
  loader->define_library(externs);
  LoadedKernels loaded{.code = loader};
  for (size_t position = 0; position < kernels.size(); ++position) {
    loaded.functions.push_back(
        loader->load(objects[position], symbol_of(kernels[position], position)));
  }
  return loaded;
}

LoadedKernels jit_compile(std::span<const Kernel> kernels, const Machine& machine) {
  require_runnable(machine);
  return load_objects(kernels, compile_objects(kernels, machine));
}

}  // namespace plait::codegen
