// LLVM's IRBuilder, with what every part of the generator needs on top.
//
// A value is a scalar if it is the same in every lane, and a vector otherwise. Bool is i1, and
// A half is its bits as an i16, so that moving one needs nothing from the CPU.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <cstdint>

#include "plait/ir/dtype.h"
#include "target.h"

namespace plait::codegen {

using llvm::Value;

/// The lanes that are among `bits` and, if there is a `dynamic` value, true in it.
struct Mask {
  uint64_t bits = ~uint64_t{0};
  Value* dynamic = nullptr;

  bool may_hold(int lane) const { return ((bits >> lane) & 1) != 0; }
};

/// The iterations of a Vector loop. Outside one, there is a single lane.
struct Lanes {
  int extent = 1;
  int width = 1;  // Of its vectors: the extent, rounded up to a power of two.
  Mask active{.bits = 1};

  static Lanes all(int extent);
  bool is_whole() const {
    return active.dynamic == nullptr && active.bits == all(extent).active.bits;
  }
};

class Builder : public llvm::IRBuilder<> {
 public:
  Builder(llvm::Function& function, const Capabilities& cpu);

  const Capabilities& cpu() const { return cpu_; }

  llvm::Type* type_of(DType type);
  /// Differs from type_of in that Bool is a byte.
  llvm::Type* memory_type_of(DType type);
  /// `element`, as a vector if `shape` is one.
  static llvm::Type* shaped_like(llvm::Type* element, const Value* shape);
  static int width_of(const Value* value);

  /// A constant with the type of `like`.
  static Value* real(const Value* like, double value);
  static Value* integer(const Value* like, int64_t value);

  /// Leaves a vector as it is, and anything if `width` is 1.
  Value* broadcast(Value* value, int width);
  /// Broadcasts the scalars among `values` if there is a vector too.
  void unify(std::initializer_list<Value**> values);
  Value* lane_of(Value* value, int lane);
  /// Element i is `value[sources[i]]`, or zero where that is negative.
  Value* permute(Value* value, llvm::ArrayRef<int> sources);
  /// Applies `instruction`, which takes whole registers of 32-bit lanes, to vectors of any width.
  Value* by_registers(llvm::ArrayRef<Value*> operands,
                      llvm::function_ref<Value*(llvm::ArrayRef<Value*>)> instruction);
  /// `left * right + addend`, fused if the CPU can.
  Value* multiply_add(Value* left, Value* right, Value* addend);

  Mask intersect(const Mask& left, const Mask& right);
  Mask complement(const Mask& mask, int width);
  Value* as_value(const Mask& mask, int width);
  /// Whether any lane is active, as a scalar.
  Value* any(const Mask& mask, int width);

  /// In the entry block, so that it is allocated once and may be promoted to a register.
  llvm::AllocaInst* allocate(llvm::Type* type);
  llvm::BasicBlock* new_block(const char* name);
  /// A null `condition` always holds.
  void emit_if(Value* condition, llvm::function_ref<void()> then);

 private:
  llvm::Function& function_;
  Capabilities cpu_;
};

}  // namespace plait::codegen
