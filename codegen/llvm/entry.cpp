#include "entry.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <algorithm>

#include "emit.h"
#include "plait/codegen/locator.h"

namespace plait::codegen {
namespace {

using llvm::Value;

class EntryEmitter {
 public:
  EntryEmitter(const Program& program, int threads, WeightsFile* file, llvm::Module& module)
      : program_(program),
        is_threaded_(threads > 1),
        file_(file),
        module_(module),
        b_(module.getContext()),
        locate_(program) {}

  void emit(std::string_view name) {
    const bool has_context = is_threaded_ || file_ != nullptr;
    const std::string symbol = std::string(name) + (has_context ? "_run_with" : "_run");
    llvm::Type* pointer = b_.getPtrTy();
    auto* type = llvm::FunctionType::get(b_.getInt32Ty(), {pointer, pointer, pointer}, false);
    entry_ = llvm::Function::Create(type, llvm::Function::ExternalLinkage, symbol, module_);
    entry_->setDoesNotThrow();
    entry_->addFnAttr("probe-stack", "inline-asm");
    b_.SetInsertPoint(new_block());
    size_t widest = 1;
    for (const Call& call : program_.calls) widest = std::max(widest, call.arguments.size());
    arguments_ = b_.CreateAlloca(llvm::ArrayType::get(pointer, widest));
    context_ = has_context ? entry_->getArg(0) : nullptr;
    arena_ = has_context ? pointer_at(context_, kArena) : entry_->getArg(0);

    for (size_t i = 0; i < program_.calls.size(); ++i) emit_call(i);
    for (size_t i = 0; i < program_.outputs.size(); ++i) emit_copy_out(i);
    b_.CreateRet(b_.getInt32(0));
  }

 private:
  // The members of the header's context, which are all pointers. The weights come last.
  static constexpr size_t kArena = 0, kParallelFor = 1, kPool = 2;

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(b_.getContext(), "", entry_); }

  Value* slot(Value* pointers, size_t position) {
    return b_.CreateConstGEP1_64(b_.getPtrTy(), pointers, position);
  }

  Value* pointer_at(Value* pointers, size_t position) {
    return b_.CreateLoad(b_.getPtrTy(), slot(pointers, position));
  }

  Value* weights(const Buffer& constant) {
    if (file_ != nullptr) {
      Value* start = pointer_at(context_, (is_threaded_ ? kPool : kArena) + 1);
      return b_.CreateConstGEP1_64(b_.getInt8Ty(), start, file_->add(constant->data));
    }
    llvm::GlobalVariable*& global = weights_[constant];
    if (global != nullptr) return global;
    const llvm::StringRef bytes(reinterpret_cast<const char*>(constant->data.data.get()),
                                constant->bytes());
    llvm::Constant* data = llvm::ConstantDataArray::getString(b_.getContext(), bytes, false);
    global = new llvm::GlobalVariable(module_, data->getType(), /*isConstant=*/true,
                                      llvm::GlobalValue::InternalLinkage, data, "weights");
    global->setAlignment(llvm::Align(kAlignment));
    return global;
  }

  Value* address_of(const Argument& argument) {
    const Position position = locate_(argument);
    Value* start = arena_;
    if (position.space == Space::Input) start = pointer_at(entry_->getArg(1), position.port);
    if (position.space == Space::Output) start = pointer_at(entry_->getArg(2), position.port);
    if (position.space == Space::Constant) start = weights(argument.buffer);
    // Not a constant expression: a relocation's offset is limited on some CPUs.
    return b_.Insert(llvm::GetElementPtrInst::Create(b_.getInt8Ty(), start,
                                                     {b_.getInt64(position.byte_offset)}));
  }

  /// Leaves the builder in the block for a true `condition`, and returns the block for a false one.
  llvm::BasicBlock* branch_on(Value* condition) {
    llvm::BasicBlock* then = new_block();
    llvm::BasicBlock* otherwise = new_block();
    b_.CreateCondBr(condition, then, otherwise);
    b_.SetInsertPoint(then);
    return otherwise;
  }

  void return_on_failure(Value* status, size_t position) {
    llvm::BasicBlock* next = branch_on(b_.CreateIsNotNull(status));
    b_.CreateRet(b_.getInt32(position + 1));
    b_.SetInsertPoint(next);
  }

  void emit_call(size_t position) {
    const Call& call = program_.calls[position];
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      b_.CreateStore(address_of(call.arguments[i]), slot(arguments_, i));
    }
    const Kernel& kernel = program_.kernels[call.kernel];
    llvm::Function* function = module_.getFunction(symbol_of(kernel, call.kernel));
    Value* tasks = b_.getInt64(kernel.task.extent());
    const auto run_here = [&] {
      Value* zero = b_.getInt64(0);
      return_on_failure(b_.CreateCall(function, {arguments_, zero, tasks, zero}), position);
    };
    if (!is_threaded_ || kernel.task.extent() <= 1) return run_here();

    Value* parallel_for = pointer_at(context_, kParallelFor);
    llvm::BasicBlock* in_parallel = branch_on(b_.CreateIsNull(parallel_for));
    llvm::BasicBlock* done = new_block();
    run_here();
    b_.CreateBr(done);
    b_.SetInsertPoint(in_parallel);
    // A kernel has the type of the header's tasks, with its arguments as the closure.
    llvm::Type* pointer = b_.getPtrTy();
    auto* type = llvm::FunctionType::get(b_.getInt32Ty(),
                                         {pointer, pointer, pointer, b_.getInt64Ty()}, false);
    return_on_failure(b_.CreateCall(type, parallel_for,
                                    {pointer_at(context_, kPool), function, arguments_, tasks}),
                      position);
    b_.CreateBr(done);
    b_.SetInsertPoint(done);
  }

  void emit_copy_out(size_t output) {
    const Port& port = program_.outputs[output];
    if (locate_(port.place).space != Space::Input || port.bytes() == 0) return;
    Value* source = address_of(port.place);
    Value* destination = pointer_at(entry_->getArg(2), output);
    llvm::BasicBlock* done = branch_on(b_.CreateICmpNE(source, destination));
    b_.CreateMemMove(destination, llvm::Align(1), source, llvm::Align(1), port.bytes());
    b_.CreateBr(done);
    b_.SetInsertPoint(done);
  }

  const Program& program_;
  bool is_threaded_;
  WeightsFile* file_;
  llvm::Module& module_;
  llvm::IRBuilder<> b_;
  Locator locate_;
  std::unordered_map<Buffer, llvm::GlobalVariable*> weights_;
  llvm::Function* entry_ = nullptr;
  Value *context_ = nullptr, *arena_ = nullptr, *arguments_ = nullptr;
};

}  // namespace

void add_entry(const Program& program, std::string_view name, int threads, WeightsFile* weights,
               llvm::Module& module) {
  for (llvm::Function& kernel : module) {
    if (!kernel.isDeclaration()) kernel.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
  for (const ExternFunction& function : extern_functions(program.kernels)) {
    if (llvm::Function* declared = module.getFunction(function->name)) {
      declared->setName(std::string(name) + '_' + function->name);
    }
  }
  EntryEmitter(program, threads, weights, module).emit(name);
}

}  // namespace plait::codegen
