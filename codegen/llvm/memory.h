// Where each buffer lives, and the instructions that reach it.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "builder.h"
#include "plait/ir/stmt.h"
#include "slots.h"

namespace plait::codegen {

/// An element's position: `shared + constant + per_lane`. Unrolled accesses differ only in the
/// constant, so they get one base register and a displacement each.
struct Offset {
  Value* shared = nullptr;  // A scalar i64, or null for 0.
  Interval shared_range;
  int64_t constant = 0;
  Value* per_lane = nullptr;  // A vector of i32 or i64, or null if every lane is at one place.

  /// Whether the active lanes are known to be at different places.
  bool is_distinct(const Lanes& lanes) const;
};

class Memory {
 public:
  explicit Memory(Builder& builder) : b_(builder) {}

  void bind_parameter(const Buffer& buffer, Value* pointer);
  /// Whole vectors are then stored past the caches, wherever they turn out to be aligned.
  void stream(const Buffer& buffer) { homes_.at(buffer).is_streamed = true; }
  /// Places the buffer of an Allocate statement, in registers if it can.
  void bind_local(const Stmt& allocation);
  /// Lets later buffers have its part of the stack.
  void release_local(const Buffer& buffer);

  /// Inactive lanes hold arbitrary values.
  Value* load(const Buffer& buffer, const Offset& offset, const Lanes& lanes);
  /// An offset that is the same in every lane takes a scalar, and is stored whatever the mask.
  void store(const Buffer& buffer, const Offset& offset, Value* value, const Lanes& lanes);
  /// The `length` elements from each lane's on, as one integer. Either all lanes are at one place,
  /// or each run follows the one before. Null if the buffer is in registers.
  Value* load_runs(const Buffer& buffer, const Offset& offset, const Lanes& lanes, int length);
  /// Of an element of a parameter.
  Value* address(const Buffer& buffer, Value* offset) {
    return b_.CreateGEP(b_.memory_type_of(buffer->dtype), homes_.at(buffer).pointer, offset);
  }
  /// Into the second-level cache, so that the first keeps what is in use.
  void prefetch(const Buffer& buffer, const Offset& offset);

 private:
  struct Register {
    Slot slot;
    llvm::AllocaInst* variable;
  };
  /// An address, or else registers.
  struct Home {
    Value* pointer = nullptr;
    std::vector<Register> registers;
    bool is_streamed = false;

    const Register& register_at(int64_t element) const;
  };

  Value* load_register(const Register& reg, const Offset& offset, const Lanes& lanes);
  Value* load_column(const Home& home, int column, const Lanes& lanes);
  void store_register(const Register& reg, const Offset& offset, Value* value, const Lanes& lanes);

  Builder& b_;
  std::unordered_map<Buffer, Home> homes_;
};

}  // namespace plait::codegen
