// The half of ExpressionEmitter that deals with the index algebra.
#include <algorithm>
#include <bit>

#include "expressions.h"
#include "plait/ir/error.h"

namespace plait::codegen {
namespace {

Interval hull(Interval left, Interval right) {
  return {std::min(left.min, right.min), std::max(left.max, right.max)};
}

void add_range(Interval& sum, const Term& term) {
  const int64_t low = term.coefficient * term.atom->range.min;
  const int64_t high = term.coefficient * term.atom->range.max;
  sum = {sum.min + std::min(low, high), sum.max + std::max(low, high)};
}

/// Null stands for 0.
Value* add(Builder& b, Value* left, Value* right) {
  if (left == nullptr || right == nullptr) return left == nullptr ? right : left;
  return b.CreateAdd(left, right);
}

Value* scale(Builder& b, Value* value, int64_t factor) {
  return factor == 1 ? value : b.CreateMul(value, Builder::integer(value, factor));
}

/// Converts a scalar or a vector to the integers of `type`, and to its shape.
Value* convert(Builder& b, Value* value, llvm::Type* type) {
  value = b.CreateSExtOrTrunc(value, Builder::shaped_like(type->getScalarType(), value));
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  return vector == nullptr ? value : b.broadcast(value, static_cast<int>(vector->getNumElements()));
}

}  // namespace

// Sums wrap, so only the result has to fit.
llvm::Type* ExpressionEmitter::index_type(bool is_vector, Interval range) {
  if (!is_vector) return b_.getInt64Ty();
  const bool is_narrow = llvm::isInt<32>(range.min) && llvm::isInt<32>(range.max);
  return llvm::FixedVectorType::get(b_.getIntNTy(is_narrow ? 32 : 64), lanes_.width);
}

Value* ExpressionEmitter::index(const Index& index) {
  return index_as(index, index_type(varies(index.vars()), index.range()));
}

Value* ExpressionEmitter::index_as(const Index& index, llvm::Type* type) {
  Value* constant = index.constant() == 0 ? nullptr : b_.getInt64(index.constant());
  Value* shared = add(b_, shared_sum(index), constant);
  if (shared != nullptr) shared = convert(b_, shared, type);
  Value* sum = add(b_, shared, lane_sum(index, type));
  return sum == nullptr ? llvm::Constant::getNullValue(type) : sum;
}

Offset ExpressionEmitter::offset(const Index& index) {
  Offset offset{.shared = shared_sum(index), .constant = index.constant()};
  Interval lane_range;
  for (const Term& term : index.terms()) {
    add_range(varies(term.atom->vars) ? lane_range : offset.shared_range, term);
  }
  if (varies(index.vars())) offset.per_lane = lane_sum(index, index_type(true, lane_range));
  return offset;
}

/// Adds the terms of outer loops first, so that each partial sum can leave the loops inside it.
Value* ExpressionEmitter::shared_sum(const Index& index) {
  llvm::SmallVector<std::pair<size_t, const Term*>, 8> terms;
  for (const Term& term : index.terms()) {
    if (varies(term.atom->vars)) continue;
    size_t depth = bindings_.size();
    while (depth > 0 && !contains(term.atom->vars, bindings_[depth - 1].first)) --depth;
    terms.emplace_back(term.atom->is_checked ? SIZE_MAX : depth, &term);
  }
  std::ranges::sort(terms);

  Value* sum = nullptr;
  Digest prefix;
  for (const auto& [depth, term] : terms) {
    prefix.add(term->coefficient).add(term->atom->digest);
    ValueCache& cache = term->atom->is_checked ? values_ : sums_;
    Value* known = cache.find(prefix);
    sum = known != nullptr
              ? known
              : cache.insert(prefix, add(b_, sum, scale(b_, atom(*term->atom), term->coefficient)));
  }
  return sum;
}

Value* ExpressionEmitter::lane_sum(const Index& index, llvm::Type* type) {
  Value* sum = nullptr;
  for (const Term& term : index.terms()) {
    if (!varies(term.atom->vars)) continue;
    sum = add(b_, sum, scale(b_, convert(b_, atom(*term.atom), type), term.coefficient));
  }
  return sum;
}

Value* ExpressionEmitter::atom(const AtomNode& node) {
  if (const Var& var = node.var ? node.var : node.size) {
    const auto binding = std::ranges::find(bindings_, var, &std::pair<Var, Value*>::first);
    ensure(binding != bindings_.end(), "every variable of a kernel is bound");
    return binding->second;
  }
  const Digest key = Digest(node.digest).add(static_cast<uint64_t>(node.kind));
  if (Value* known = values_.find(key)) return known;
  if (node.kind == AtomKind::Checked) return values_.insert(key, checked(node));
  if (node.kind == AtomKind::Div || node.kind == AtomKind::Mod) {
    return values_.insert(key, quotient_or_remainder(node));
  }
  llvm::Type* type =
      index_type(varies(node.vars), hull(hull(node.left.range(), node.right.range()), node.range));
  Value* left = index_as(node.left, type);
  Value* right = index_as(node.right, type);
  if (node.kind == AtomKind::Product) return values_.insert(key, b_.CreateMul(left, right));
  if (node.kind == AtomKind::Quotient) {
    const auto at_least = [&](Value* value, int64_t least) {
      return b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, value, Builder::integer(value, least));
    };
    return values_.insert(key, b_.CreateUDiv(at_least(left, 0), at_least(right, 1)));
  }
  // Unlike the intrinsics, a select of constants is folded at once.
  Value* wins =
      node.kind == AtomKind::Min ? b_.CreateICmpSLT(left, right) : b_.CreateICmpSGT(left, right);
  return values_.insert(key, b_.CreateSelect(wins, left, right));
}

Value* ExpressionEmitter::quotient_or_remainder(const AtomNode& node) {
  const Interval range = node.left.range();
  Value* left = index_as(node.left, index_type(varies(node.vars), hull(range, {0, node.bound})));
  const bool is_quotient = node.kind == AtomKind::Div;
  if (const auto bound = static_cast<uint64_t>(node.bound); std::has_single_bit(bound)) {
    return is_quotient ? b_.CreateAShr(left, std::countr_zero(bound))
                       : b_.CreateAnd(left, bound - 1);
  }
  Value* divisor = Builder::integer(left, node.bound);
  if (range.min >= 0)
    return is_quotient ? b_.CreateUDiv(left, divisor) : b_.CreateURem(left, divisor);
  // For negative x, floor(x / d) is ~(~x / d).
  Value* sign = b_.CreateAShr(left, left->getType()->getScalarSizeInBits() - 1);
  Value* quotient = b_.CreateXor(b_.CreateUDiv(b_.CreateXor(left, sign), divisor), sign);
  return is_quotient ? quotient : b_.CreateSub(left, b_.CreateMul(quotient, divisor));
}

Value* ExpressionEmitter::checked(const AtomNode& node) {
  Value* position = value(node.value);
  Value* is_outside =
      b_.CreateICmpUGE(position, convert(b_, index(node.right), position->getType()));
  Value* fails = b_.any(b_.intersect(lanes_.active, {.dynamic = is_outside}), lanes_.width);
  b_.CreateStore(b_.CreateOr(has_failed(), fails), failed_);
  return b_.CreateSelect(is_outside, Builder::integer(position, 0), position);
}

Mask ExpressionEmitter::lane_mask(const Index& condition) {
  Value* sum = index(condition);
  Value* holds = b_.CreateICmpSGE(sum, Builder::integer(sum, 0));
  const auto* constant = llvm::dyn_cast<llvm::Constant>(holds);
  if (constant == nullptr) return {.dynamic = holds};
  Mask mask{.bits = 0};
  for (int lane = 0; lane < lanes_.extent; ++lane) {
    if (constant->getAggregateElement(lane)->isOneValue()) mask.bits |= uint64_t{1} << lane;
  }
  return mask;
}

Predicate ExpressionEmitter::test(const Conditions& conditions) {
  Predicate predicate;
  for (const Index& condition : conditions) {
    // A condition that reads memory does so only where those before it hold.
    std::optional<Scope> guarded;
    if (condition.is_checked()) {
      guarded.emplace(*this);
      if (!narrow(b_.intersect(predicate.per_lane, {.dynamic = predicate.uniform}))) break;
    }
    if (varies(condition.vars())) {
      predicate.per_lane = b_.intersect(predicate.per_lane, lane_mask(condition));
    } else {
      Value* holds = b_.CreateICmpSGE(index(condition), b_.getInt64(0));
      predicate.uniform =
          predicate.uniform == nullptr ? holds : b_.CreateAnd(predicate.uniform, holds);
    }
  }
  return predicate;
}

}  // namespace plait::codegen
