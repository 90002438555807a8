#include "entry.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <algorithm>

#include "emit.h"
#include "plait/codegen/c.h"
#include "plait/codegen/locator.h"
#include "plait/codegen/state.h"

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
        locate_(program),
        state_(program) {
    for (const Call& call : program.calls) widest_ = std::max(widest_, call.arguments.size() + 1);
  }

  void emit(std::string_view name) {
    std::vector<llvm::Function*> parts;
    size_t done = 0;
    for (; program_.calls.size() - done > kCallsInPart; done += kCallsInPart) {
      start_function("part", llvm::Function::InternalLinkage);
      emit_calls(done, done + kCallsInPart);
      b_.CreateRet(b_.getInt32(0));
      parts.push_back(entry_);
    }
    start_function(std::string(name) + (has_context() ? "_run_with" : "_run"),
                   llvm::Function::ExternalLinkage);
    for (llvm::Function* part : parts) {
      Value* step = b_.CreateCall(part, {entry_->getArg(0), entry_->getArg(1), entry_->getArg(2)});
      return_if_set(step, step);
    }
    emit_calls(done, program_.calls.size());
    for (size_t i = 0; i < program_.outputs.size(); ++i) emit_copy_out(i);
    if (!state_.empty()) {
      b_.CreateStore(b_.CreateZExt(is_first_turn_, b_.getInt8Ty()), turn_);
    }
    b_.CreateRet(b_.getInt32(0));
    if (!state_.empty()) emit_init_state(name);
  }

 private:
  // The members of the header's context, which are all pointers. Weights, state, sizes and the
  // callback for rows follow.
  static constexpr size_t kArena = 0, kParallelFor = 1, kPool = 2;
  // LLVM's time grows faster than a function's length, so a long program runs in parts.
  static constexpr size_t kCallsInPart = 128;

  bool has_context() const { return codegen::has_context(program_, is_threaded_ ? 2 : 1, file_); }

  void start_function(const std::string& symbol, llvm::Function::LinkageTypes linkage) {
    llvm::Type* pointer = b_.getPtrTy();
    auto* type = llvm::FunctionType::get(b_.getInt32Ty(), {pointer, pointer, pointer}, false);
    entry_ = llvm::Function::Create(type, linkage, symbol, module_);
    entry_->setDoesNotThrow();
    entry_->addFnAttr("probe-stack", "inline-asm");
    b_.SetInsertPoint(new_block());
    arguments_ = b_.CreateAlloca(llvm::ArrayType::get(pointer, widest_));
    wave_ = b_.CreateAlloca(b_.getInt64Ty());
    context_ = has_context() ? entry_->getArg(0) : nullptr;
    arena_ = has_context() ? pointer_at(context_, kArena) : entry_->getArg(0);
    if (!state_.empty()) find_copies();
  }

  void emit_calls(size_t begin, size_t end) {
    for (size_t position = begin; position < end; ++position) emit_call(position);
  }

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(b_.getContext(), "", entry_); }

  Value* slot(Value* pointers, size_t position) {
    return b_.CreateConstGEP1_64(b_.getPtrTy(), pointers, position);
  }

  Value* pointer_at(Value* pointers, size_t position) {
    return b_.CreateLoad(b_.getPtrTy(), slot(pointers, position));
  }

  size_t weights_member() const { return (is_threaded_ ? kPool : kArena) + 1; }

  size_t state_member() const { return weights_member() + (file_ != nullptr ? 1 : 0); }

  Value* byte_at(Value* start, int64_t offset) {
    return b_.CreateConstGEP1_64(b_.getInt8Ty(), start, offset);
  }

  Value* weights(const Buffer& constant) {
    if (file_ != nullptr) {
      return byte_at(pointer_at(context_, weights_member()), file_->add(constant->data));
    }
    llvm::GlobalVariable*& global = weights_[constant];
    if (global == nullptr) global = add_global(constant->data, constant->bytes());
    return global;
  }

  llvm::GlobalVariable* add_global(const Array& array, int64_t size) {
    const llvm::StringRef bytes(reinterpret_cast<const char*>(array.data.get()), size);
    llvm::Constant* data = llvm::ConstantDataArray::getString(b_.getContext(), bytes, false);
    auto* global = new llvm::GlobalVariable(module_, data->getType(), /*isConstant=*/true,
                                            llvm::GlobalValue::InternalLinkage, data, "weights");
    global->setAlignment(llvm::Align(kAlignment));
    return global;
  }

  void find_copies() {
    Value* first = block_ = pointer_at(context_, state_member());
    Value* second = byte_at(first, state_.copy_bytes);
    turn_ = byte_at(first, state_.turn_offset());
    is_first_turn_ = b_.CreateIsNull(b_.CreateLoad(b_.getInt8Ty(), turn_));
    now_ = b_.CreateSelect(is_first_turn_, first, second);
    next_ = b_.CreateSelect(is_first_turn_, second, first);
  }

  void emit_init_state(std::string_view name) {
    auto* type = llvm::FunctionType::get(b_.getVoidTy(), {b_.getPtrTy()}, false);
    auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage,
                                            std::string(name) + "_init_state", module_);
    function->setDoesNotThrow();
    b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", function));
    for (size_t i = 0; i < state_.offsets.size(); ++i) {
      const Array& initial = program_.initial_state[i];
      Value* start = byte_at(function->getArg(0), state_.offsets[i]);
      if (const std::optional<uint8_t> byte = repeated_byte(initial)) {
        b_.CreateMemSet(start, b_.getInt8(*byte), initial.bytes(), llvm::Align(1));
      } else {
        b_.CreateMemCpy(start, llvm::Align(1), add_global(initial, initial.bytes()), llvm::Align(1),
                        initial.bytes());
      }
    }
    b_.CreateStore(b_.getInt8(0), byte_at(function->getArg(0), state_.turn_offset()));
    b_.CreateRetVoid();
  }

  Value* variable_in(Value* copy, size_t variable) {
    return byte_at(state_.is_single[variable] ? block_ : copy, state_.offsets[variable]);
  }

  Value* input_at(size_t port) {
    const size_t sizes_member = state_member() + (state_.empty() ? 0 : 1);
    if (port == program_.inputs.size()) return pointer_at(context_, sizes_member);
    if (program_.inputs[port].row_axis)
      return slot(context_, sizes_member + (program_.sizes.empty() ? 0 : 1));
    return port < state_.inputs ? pointer_at(entry_->getArg(1), port)
                                : variable_in(now_, port - state_.inputs);
  }

  Value* output_at(size_t port) {
    return port < state_.outputs ? pointer_at(entry_->getArg(2), port)
                                 : variable_in(next_, port - state_.outputs);
  }

  Value* address_of(const Argument& argument) {
    const Position position = locate_(argument);
    Value* start = arena_;
    if (position.space == Space::Input) start = input_at(position.port);
    if (position.space == Space::Output) start = output_at(position.port);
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

  void return_if_set(Value* status, Value* result) {
    llvm::BasicBlock* next = branch_on(b_.CreateIsNotNull(status));
    b_.CreateRet(result);
    b_.SetInsertPoint(next);
  }

  void return_on_failure(Value* status, size_t position) {
    return_if_set(status, b_.getInt32(position + 1));
  }

  void emit_call(size_t position) {
    const Call& call = program_.calls[position];
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      b_.CreateStore(address_of(call.arguments[i]), slot(arguments_, i));
    }
    const int64_t waves = program_.kernels[call.kernel].wave.extent();
    if (waves == 1) return emit_tasks(position);
    b_.CreateStore(wave_, slot(arguments_, call.arguments.size()));
    b_.CreateStore(b_.getInt64(0), wave_);
    llvm::BasicBlock* each = new_block();
    llvm::BasicBlock* done = new_block();
    b_.CreateBr(each);
    b_.SetInsertPoint(each);
    emit_tasks(position);
    Value* next = b_.CreateAdd(b_.CreateLoad(b_.getInt64Ty(), wave_), b_.getInt64(1));
    b_.CreateStore(next, wave_);
    b_.CreateCondBr(b_.CreateICmpSLT(next, b_.getInt64(waves)), each, done);
    b_.SetInsertPoint(done);
  }

  void emit_tasks(size_t position) {
    const Call& call = program_.calls[position];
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
    if (locate_(port.place).space != Space::Input || port.bytes() == 0 || port.is_appended) return;
    Value* source = address_of(port.place);
    Value* destination = output_at(output);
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
  StateLayout state_;
  std::unordered_map<Buffer, llvm::GlobalVariable*> weights_;
  size_t widest_ = 1;  // The most arguments of any call, and its wave.
  llvm::Function* entry_ = nullptr;
  Value *context_ = nullptr, *arena_ = nullptr, *arguments_ = nullptr, *wave_ = nullptr;
  Value *block_ = nullptr, *now_ = nullptr, *next_ = nullptr, *turn_ = nullptr,
        *is_first_turn_ = nullptr;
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
