#include "emit.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/Module.h>

#include <bit>

#include "arithmetic.h"
#include "dot_products.h"
#include "expressions.h"
#include "plait/ir/error.h"

namespace plait::codegen {
namespace {

using Scope = ExpressionEmitter::Scope;

/// The results that no core's share of the caches could hold, of a kernel that has no matrix
/// product. Writing past the caches saves reading each line first.
std::vector<Buffer> results_to_stream(const Kernel& kernel) {
  constexpr int64_t kMinBytes = int64_t{16} << 20;
  std::vector<Buffer> results = kernel.parameters;
  std::erase_if(results, [](const Buffer& buffer) {
    return buffer->space != Space::Output || buffer->bytes() < kMinBytes;
  });
  if (results.empty()) return results;
  visit(kernel.body, [&](const Stmt& stmt) {
    if (stmt->combine && is_apply(stmt->value, Op::Mul) &&
        stmt->value->operands[0] != stmt->value->operands[1])
      results.clear();
  });
  visit_accesses(kernel.body, [&](const Address& address, bool is_store) {
    if (!is_store) std::erase(results, address.buffer);
  });
  return results;
}

class KernelEmitter {
 public:
  KernelEmitter(llvm::Function& function, const Capabilities& cpu, const Stmt& body)
      : function_(function), b_(function, cpu), memory_(b_), expressions_(b_, memory_, body) {}

  void emit(const Kernel& kernel) {
    Value* begin = function_.getArg(1);
    Value* end = function_.getArg(2);
    for (size_t position = 0; position < kernel.parameters.size(); ++position) {
      Value* entry = b_.CreateConstGEP1_64(b_.getPtrTy(), function_.getArg(0), position);
      memory_.bind_parameter(kernel.parameters[position], b_.CreateLoad(b_.getPtrTy(), entry));
    }
    const auto streamed =
        b_.cpu().x86_vector_bits > 0 ? results_to_stream(kernel) : std::vector<Buffer>();
    for (const Buffer& buffer : streamed) memory_.stream(buffer);
    if (kernel.wave.extent() > 1) {
      Value* entry =
          b_.CreateConstGEP1_64(b_.getPtrTy(), function_.getArg(0), kernel.parameters.size());
      expressions_.bind(kernel.wave,
                        b_.CreateLoad(b_.getInt64Ty(), b_.CreateLoad(b_.getPtrTy(), entry)));
    }
    expressions_.bind(kernel.worker, function_.getArg(3));
    emit_loop(kernel.task, begin, end, b_.CreateICmpSLT(begin, end), kernel.body);
    // Streamed stores are not otherwise ordered before the one that says that the task is done.
    if (!streamed.empty()) b_.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent);
    b_.CreateRet(b_.CreateZExt(expressions_.has_failed(), b_.getInt32Ty()));
  }

 private:
  void emit(const Stmt& stmt) {
    switch (stmt->kind) {
      case StmtKind::Block:
        for (const Stmt& child : stmt->children) emit(child);
        break;
      case StmtKind::For: emit_for(*stmt); break;
      case StmtKind::Let: emit_let(*stmt); break;
      case StmtKind::Guard: emit_guard(*stmt); break;
      case StmtKind::Allocate:
        memory_.bind_local(stmt);
        emit(stmt->body());
        memory_.release_local(stmt->buffer);
        break;
      case StmtKind::Store:
        emit_store(*stmt);
        expressions_.forget_loads_of(stmt->buffer);
        break;
      case StmtKind::Prefetch:
        memory_.prefetch(stmt->buffer, expressions_.offset(stmt->index));
        break;
      case StmtKind::Invoke:
        emit_invoke(*stmt);
        expressions_.forget_loads();
        break;
    }
  }

  void emit_invoke(const StmtNode& call) {
    std::vector<Value*> arguments;
    std::vector<llvm::Type*> types;
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const Expr& value = call.arguments[i].value;
      arguments.push_back(
          call.function->parameters[i].passing == Passing::Value
              ? expressions_.value(value)
              : memory_.address(value->buffer, expressions_.index(value->indices[0])));
      types.push_back(arguments.back()->getType());
    }
    const llvm::FunctionCallee callee = function_.getParent()->getOrInsertFunction(
        call.function->name, llvm::FunctionType::get(b_.getInt32Ty(), types, false));
    llvm::CallInst* status = b_.CreateCall(callee, arguments);
    for (unsigned i = 0; i < types.size(); ++i) {
      // RISC-V passes every 32-bit integer so, and the others do not look at the upper half.
      if (types[i]->isIntegerTy(32)) status->addParamAttr(i, llvm::Attribute::SExt);
    }
    llvm::BasicBlock* failed = b_.new_block("failed");
    llvm::BasicBlock* next = b_.new_block("called");
    b_.CreateCondBr(b_.CreateIsNull(status), next, failed);
    b_.SetInsertPoint(failed);
    b_.CreateRet(b_.getInt32(1));
    b_.SetInsertPoint(next);
  }

  void emit_for(const StmtNode& loop) {
    if (loop.loop == LoopKind::Vector) {
      const Scope scope(expressions_);
      expressions_.bind_lanes(loop.var);
      emit(loop.body());
      return;
    }
    if (loop.loop == LoopKind::Dot && emit_dot_product(loop, b_, memory_, expressions_)) return;
    Value* begin = expressions_.index(loop.begin);
    Value* end = expressions_.index(loop.end);
    const bool always_runs = loop.begin.range().max < loop.end.range().min;
    emit_loop(loop.var, begin, end, always_runs ? nullptr : b_.CreateICmpSLT(begin, end),
              loop.body());
  }

  /// Tests at the bottom, which is the form that LLVM's loop passes expect.
  void emit_loop(const Var& var, Value* begin, Value* end, Value* runs, const Stmt& body) {
    expressions_.forget_loads();
    b_.emit_if(runs, [&] {
      llvm::BasicBlock* before = b_.GetInsertBlock();
      llvm::BasicBlock* top = b_.new_block("loop");
      b_.CreateBr(top);
      b_.SetInsertPoint(top);
      llvm::PHINode* counter = b_.CreatePHI(b_.getInt64Ty(), 2);
      counter->addIncoming(begin, before);
      const Scope scope(expressions_);
      expressions_.bind(var, counter);
      emit(body);
      Value* next = b_.CreateNSWAdd(counter, b_.getInt64(1));
      counter->addIncoming(next, b_.GetInsertBlock());
      llvm::BasicBlock* done = b_.new_block("done");
      b_.CreateCondBr(b_.CreateICmpNE(next, end), top, done);
      b_.SetInsertPoint(done);
    });
  }

  void emit_let(const StmtNode& let) {
    Value* value = expressions_.index(let.index);
    expressions_.forget_loads();
    const Scope scope(expressions_);
    expressions_.bind(let.var, value);
    emit(let.body());
  }

  void emit_guard(const StmtNode& guard) {
    const Predicate predicate = expressions_.test(guard.conditions);
    expressions_.forget_loads();
    b_.emit_if(predicate.uniform, [&] {
      const Scope scope(expressions_);
      if (expressions_.narrow(predicate.per_lane)) emit(guard.body());
    });
  }

  void emit_store(const StmtNode& store) {
    const Lanes lanes = expressions_.lanes();
    const Offset offset = expressions_.offset(store.index);
    if (lanes.width > 1 && offset.per_lane == nullptr) {
      store_to_one_place(store, offset, lanes);
    } else if (lanes.width > 1 && store.combine && !offset.is_distinct(lanes)) {
      combine_lane_by_lane(store, offset, lanes);
    } else if (store.combine == Op::Add && is_float(store.value->dtype) &&
               is_apply(store.value, Op::Mul)) {
      Value* left = expressions_.value(store.value->operands[0]);
      Value* right = expressions_.value(store.value->operands[1]);
      Value* sum = b_.multiply_add(left, right, memory_.load(store.buffer, offset, lanes));
      memory_.store(store.buffer, offset, sum, lanes);
    } else {
      update(store, offset, expressions_.value(store.value), lanes);
    }
  }

  void update(const StmtNode& store, const Offset& offset, Value* value, const Lanes& lanes) {
    if (store.combine) {
      Value* old = memory_.load(store.buffer, offset, lanes);
      value = emit_binary(b_, *store.combine, store.buffer->dtype, old, value);
    }
    memory_.store(store.buffer, offset, value, lanes);
  }

  /// A reduction across lanes. If it does not combine, only one lane is active.
  void store_to_one_place(const StmtNode& store, const Offset& offset, const Lanes& lanes) {
    Value* value = expressions_.value(store.value);
    b_.emit_if(b_.any(lanes.active, lanes.width), [&] {
      if (store.combine) {
        value = emit_reduction(b_, *store.combine, store.buffer->dtype, value, lanes);
      } else if (Builder::width_of(value) > 1) {
        Value* bits =
            b_.CreateBitCast(b_.as_value(lanes.active, lanes.width), b_.getIntNTy(lanes.width));
        Value* lane = b_.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, bits, b_.getFalse());
        value = b_.CreateExtractElement(value, b_.CreateZExt(lane, b_.getInt64Ty()));
      }
      update(store, offset, value, Lanes());
    });
  }

  /// Lanes may meet at one address, so each has to see what those before it stored.
  void combine_lane_by_lane(const StmtNode& store, const Offset& offset, const Lanes& lanes) {
    Value* value = expressions_.value(store.value);
    for (int lane = 0; lane < lanes.extent; ++lane) {
      if (!lanes.active.may_hold(lane)) continue;
      Value* dynamic = lanes.active.dynamic;
      b_.emit_if(dynamic == nullptr ? nullptr : b_.lane_of(dynamic, lane), [&] {
        Value* position = b_.CreateSExt(b_.lane_of(offset.per_lane, lane), b_.getInt64Ty());
        if (offset.shared != nullptr) position = b_.CreateAdd(offset.shared, position);
        update(store, {.shared = position, .constant = offset.constant}, b_.lane_of(value, lane),
               Lanes());
      });
    }
  }

  llvm::Function& function_;
  Builder b_;
  Memory memory_;
  ExpressionEmitter expressions_;
};

llvm::Function* declare_kernel(const std::string& symbol, llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  llvm::Type* count = llvm::Type::getInt64Ty(context);
  auto* type =
      llvm::FunctionType::get(llvm::Type::getInt32Ty(context),
                              {llvm::PointerType::get(context, 0), count, count, count}, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, symbol, module);
  function->setDoesNotThrow();
  // LLVM would otherwise split 512-bit vectors in two on CPUs that are tuned to avoid them.
  function->addFnAttr("min-legal-vector-width", "512");
  function->addFnAttr("prefer-vector-width", "512");
  // A large Local array must not step over the page that guards the stack.
  function->addFnAttr("probe-stack", "inline-asm");
  // A caller built with UBSan reads the bytes before a function, which must therefore be mapped.
  function->setPrefixData(llvm::Constant::getNullValue(llvm::ArrayType::get(count, 2)));
  return function;
}

}  // namespace

std::string symbol_of(const Kernel& kernel, size_t position) {
  constexpr size_t kMaxNameLength = 48;
  std::string name = kernel.name.substr(0, kMaxNameLength);
  std::ranges::replace_if(name, [](char letter) { return !llvm::isAlnum(letter); }, '_');
  return fmt::format("plait_{}_{}", position, name);
}

void emit_kernel(const Kernel& kernel, const std::string& symbol, const Capabilities& cpu,
                 llvm::Module& module) {
  KernelEmitter(*declare_kernel(symbol, module), cpu, kernel.body).emit(kernel);
}

}  // namespace plait::codegen
