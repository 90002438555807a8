// Indices, conditions and expressions as LLVM values.
#pragma once

#include <unordered_map>
#include <vector>

#include "builder.h"
#include "gathers.h"
#include "memory.h"
#include "plait/codegen/patterns.h"
#include "plait/ir/expr.h"

namespace plait::codegen {

/// Values that have been emitted and may be used again. The latest are forgotten first.
class ValueCache {
 public:
  Value* find(const Digest& key) const;
  Value* insert(const Digest& key, Value* value);
  size_t size() const { return keys_.size(); }
  void shrink_to(size_t size);

 private:
  std::unordered_map<Digest, Value*, Digest::Hash> values_;
  std::vector<Digest> keys_;
};

/// Where some conditions hold.
struct Predicate {
  Value* uniform = nullptr;  // Those that are the same in every lane; null if there are none.
  Mask per_lane;
};

class ExpressionEmitter {
 public:
  ExpressionEmitter(Builder& builder, Memory& memory, const Stmt& body);

  /// A branch, a loop's body or a masked part of the code. What is emitted, bound or masked during
  /// its life does not hold after it.
  class Scope {
   public:
    explicit Scope(ExpressionEmitter& emitter);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    ExpressionEmitter& emitter_;
    size_t sums_, values_, words_, bindings_;
    Var lane_;
    Lanes lanes_;
  };

  void bind(const Var& var, Value* value);
  void bind_lanes(const Var& lane);
  /// Returns whether a lane may still be active. Nothing is emitted where none is.
  bool narrow(const Mask& mask);
  const Lanes& lanes() const { return lanes_; }
  /// Before a Scope that holds stores, and after whatever may have changed what any load gives.
  void forget_loads();
  /// After a store. Words that were gathered from other buffers still hold.
  void forget_loads_of(const Buffer& stored);

  Value* value(const Expr& expr);
  /// An i64 if it is a scalar. A vector is as narrow as the range allows.
  Value* index(const Index& index);
  Offset offset(const Index& index);
  Predicate test(const Conditions& conditions);

  /// Whether a checked index has been out of range.
  Value* has_failed();

 private:
  bool varies(const VarSet& vars) const { return lane_ && contains(vars, lane_); }
  llvm::Type* index_type(bool is_vector, Interval range);
  Value* index_as(const Index& index, llvm::Type* type);
  Value* shared_sum(const Index& index);
  Value* lane_sum(const Index& index, llvm::Type* type);
  Value* atom(const AtomNode& node);
  Value* quotient_or_remainder(const AtomNode& node);
  Value* checked(const AtomNode& node);
  Mask lane_mask(const Index& condition);

  Value* node(const Expr& expr);
  Value* compute(const Expr& expr);
  Value* load(const Expr& expr);
  Value* conditional(const Expr& expr);
  Value* blend(const Expr& expr, const Mask& taken);

  Builder& b_;
  Memory& memory_;
  Gathers gathers_;
  llvm::AllocaInst* failed_;
  std::vector<std::pair<Var, Value*>> bindings_;  // Outermost first.
  Var lane_;
  Lanes lanes_;
  ValueCache sums_;    // Scalar index arithmetic, which reads no memory.
  ValueCache words_;   // What Gathers shares among loads.
  ValueCache values_;  // Everything else.
  CertainNodes certain_;
};

}  // namespace plait::codegen
