#include "expressions.h"

#include "arithmetic.h"
#include "idioms.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"

namespace plait::codegen {

Value* ValueCache::find(const Digest& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? nullptr : found->second;
}

Value* ValueCache::insert(const Digest& key, Value* value) {
  if (values_.emplace(key, value).second) keys_.push_back(key);
  return value;
}

void ValueCache::shrink_to(size_t size) {
  for (; keys_.size() > size; keys_.pop_back()) values_.erase(keys_.back());
}

ExpressionEmitter::Scope::Scope(ExpressionEmitter& emitter)
    : emitter_(emitter),
      sums_(emitter.sums_.size()),
      values_(emitter.values_.size()),
      words_(emitter.words_.size()),
      bindings_(emitter.bindings_.size()),
      lane_(emitter.lane_),
      lanes_(emitter.lanes_) {}

ExpressionEmitter::Scope::~Scope() {
  emitter_.sums_.shrink_to(sums_);
  emitter_.values_.shrink_to(values_);
  // A Vector loop is straight code, so the next one may use its words.
  if (emitter_.lane_ == lane_) emitter_.words_.shrink_to(words_);
  emitter_.bindings_.resize(bindings_);
  emitter_.lane_ = lane_;
  emitter_.lanes_ = lanes_;
}

ExpressionEmitter::ExpressionEmitter(Builder& builder, Memory& memory, const Stmt& body)
    : b_(builder), memory_(memory), gathers_(body), failed_(builder.allocate(builder.getInt1Ty())) {
  b_.CreateStore(b_.getFalse(), failed_);
}

void ExpressionEmitter::bind(const Var& var, Value* value) { bindings_.emplace_back(var, value); }

void ExpressionEmitter::bind_lanes(const Var& lane) {
  ensure(lane.extent() >= 2 && lane.extent() <= 64, "a Vector loop has 2 to 64 lanes");
  lane_ = lane;
  lanes_ = Lanes::all(static_cast<int>(lane.extent()));
  const auto numbers = llvm::to_vector<64>(llvm::seq<uint32_t>(0, lanes_.width));
  bind(lane, llvm::ConstantDataVector::get(b_.getContext(), numbers));
}

bool ExpressionEmitter::narrow(const Mask& mask) {
  lanes_.active = b_.intersect(lanes_.active, mask);
  return lanes_.active.bits != 0;
}

void ExpressionEmitter::forget_loads() {
  values_.shrink_to(0);
  words_.shrink_to(0);
}

void ExpressionEmitter::forget_loads_of(const Buffer& stored) {
  values_.shrink_to(0);
  if (gathers_.depend_on(stored)) words_.shrink_to(0);
}

Value* ExpressionEmitter::has_failed() { return b_.CreateLoad(b_.getInt1Ty(), failed_); }

// A node that is emitted inside one side of an If cannot be used outside it. So whatever is certain
// to be evaluated goes first, operands before users, and each If finds it ready.
Value* ExpressionEmitter::value(const Expr& expr) {
  if (Value* known = values_.find(expr->digest)) return known;
  if (expr->operands.empty()) return node(expr);
  std::vector<Expr> nodes;
  bool has_branches = false;
  visit(expr, [&](const Expr& part) {
    nodes.push_back(part);
    has_branches = has_branches || part->kind == ExprKind::If;
  });
  if (has_branches) {
    const Digests& certain = certain_.of(expr);
    for (const Expr& part : nodes) {
      if (certain.contains(part->digest)) node(part);
    }
  }
  return node(expr);
}

Value* ExpressionEmitter::node(const Expr& expr) {
  if (Value* known = values_.find(expr->digest)) return known;
  return values_.insert(expr->digest, compute(expr));
}

Value* ExpressionEmitter::compute(const Expr& expr) {
  if (expr->kind == ExprKind::If) return conditional(expr);
  if (Value* idiom = emit_idiom(b_, expr, [&](const Expr& part) { return node(part); })) {
    return idiom;
  }
  llvm::SmallVector<Value*, 3> operands;
  for (const Expr& operand : expr->operands) operands.push_back(node(operand));
  switch (expr->kind) {
    case ExprKind::Literal: return emit_literal(b_, expr->value);
    case ExprKind::IndexValue: {
      Value* narrow = index(expr->indices.front());
      return b_.CreateSExt(narrow, Builder::shaped_like(b_.getInt64Ty(), narrow));
    }
    case ExprKind::Load: return load(expr);
    case ExprKind::Cast: return emit_cast(b_, expr->operands[0]->dtype, expr->dtype, operands[0]);
    case ExprKind::Apply: {
      const DType type = expr->operands[0]->dtype;
      return is_unary(expr->op) ? emit_unary(b_, expr->op, type, operands[0])
                                : emit_binary(b_, expr->op, type, operands[0], operands[1]);
    }
    case ExprKind::Select: {
      Value* condition = operands[0];
      Value* then = operands[1];
      Value* otherwise = operands[2];
      b_.unify({&condition, &then, &otherwise});
      return b_.CreateSelect(condition, then, otherwise);
    }
    default: throw InternalError("a kernel holds a node that belongs to the graph");
  }
}

Value* ExpressionEmitter::load(const Expr& expr) {
  const Index& at = expr->indices.front();
  const std::optional<Word> word = gathers_.word_for(expr, lane_);
  if (!word) return memory_.load(expr->buffer, offset(at), lanes_);
  Value* words = words_.find(word->key);
  if (words == nullptr) {
    words = gather(b_, memory_, *word, offset(word->first), lanes_);
    words_.insert(word->key, words);
  }
  return element_of_word(b_, words, at.constant() - word->first.constant(), expr->dtype);
}

Value* ExpressionEmitter::conditional(const Expr& expr) {
  const Predicate predicate = test(expr->indices);
  const Expr& otherwise = expr->operands[1];
  // With conditions of both kinds, a branch would need a copy of the other side in each arm.
  const bool is_mixed =
      predicate.per_lane.dynamic != nullptr || (lanes_.active.bits & ~predicate.per_lane.bits) != 0;
  if (predicate.uniform == nullptr || (is_mixed && !otherwise->operands.empty())) {
    return blend(expr, b_.intersect(predicate.per_lane, {.dynamic = predicate.uniform}));
  }

  const int width = varies(expr->vars) ? lanes_.width : 1;
  llvm::BasicBlock* taken = b_.new_block("then");
  llvm::BasicBlock* skipped = b_.new_block("otherwise");
  llvm::BasicBlock* after = b_.new_block("after");
  b_.CreateCondBr(predicate.uniform, taken, skipped);
  llvm::SmallVector<std::pair<Value*, llvm::BasicBlock*>, 2> arms;
  for (llvm::BasicBlock* arm : {taken, skipped}) {
    const Scope scope(*this);
    b_.SetInsertPoint(arm);
    Value* result = arm == taken ? blend(expr, predicate.per_lane) : value(otherwise);
    arms.emplace_back(b_.broadcast(result, width), b_.GetInsertBlock());
    b_.CreateBr(after);
  }
  b_.SetInsertPoint(after);
  llvm::PHINode* result = b_.CreatePHI(arms.front().first->getType(), 2);
  for (const auto& [arm_value, arm_end] : arms) result->addIncoming(arm_value, arm_end);
  return result;
}

/// Evaluates each side of an If in its own lanes.
Value* ExpressionEmitter::blend(const Expr& expr, const Mask& taken) {
  auto side = [&](const Expr& operand, const Mask& mask) -> Value* {
    const Scope scope(*this);
    return narrow(mask) ? value(operand) : nullptr;
  };
  Value* then = side(expr->operands[0], taken);
  if (then == nullptr) return value(expr->operands[1]);
  Value* otherwise = side(expr->operands[1], b_.complement(taken, lanes_.width));
  if (otherwise == nullptr) return then;
  Value* condition = b_.as_value(taken, lanes_.width);
  b_.unify({&condition, &then, &otherwise});
  return b_.CreateSelect(condition, then, otherwise);
}

}  // namespace plait::codegen
