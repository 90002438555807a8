#include "builder.h"

#include <llvm/Analysis/VectorUtils.h>
#include <algorithm>
#include <bit>
#include <numeric>

namespace plait::codegen {

Lanes Lanes::all(int extent) {
  return {.extent = extent,
          .width = static_cast<int>(std::bit_ceil(static_cast<unsigned>(extent))),
          .active = {.bits = llvm::maskTrailingOnes<uint64_t>(extent)}};
}

Builder::Builder(llvm::Function& function, const Capabilities& cpu)
    : llvm::IRBuilder<>(function.getContext()), function_(function), cpu_(cpu) {
  SetInsertPoint(new_block("entry"));
}

llvm::Type* Builder::type_of(DType type) {
  return type == DType::Bool ? getInt1Ty() : memory_type_of(type);
}

llvm::Type* Builder::memory_type_of(DType type) {
  if (type == DType::Float32) return getFloatTy();
  if (type == DType::Float64) return getDoubleTy();
  return getIntNTy(8 * byte_size(type));
}

llvm::Type* Builder::shaped_like(llvm::Type* element, const Value* shape) {
  return shape->getType()->getWithNewType(element);
}

int Builder::width_of(const Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector == nullptr ? 1 : static_cast<int>(vector->getNumElements());
}

Value* Builder::real(const Value* like, double value) {
  return llvm::ConstantFP::get(like->getType(), value);
}

Value* Builder::integer(const Value* like, int64_t value) {
  llvm::Type* type = like->getType();
  return llvm::ConstantInt::get(type, llvm::APInt(64, value).trunc(type->getScalarSizeInBits()));
}

Value* Builder::broadcast(Value* value, int width) {
  return width == 1 || value->getType()->isVectorTy() ? value : CreateVectorSplat(width, value);
}

void Builder::unify(std::initializer_list<Value**> values) {
  int width = 1;
  for (Value** value : values) width = std::max(width, width_of(*value));
  for (Value** value : values) *value = broadcast(*value, width);
}

Value* Builder::lane_of(Value* value, int lane) {
  return value->getType()->isVectorTy() ? CreateExtractElement(value, lane) : value;
}

Value* Builder::permute(Value* value, llvm::ArrayRef<int> sources) {
  const int width = width_of(value);
  llvm::SmallVector<int, 64> mask(sources);
  std::ranges::replace_if(mask, [](int source) { return source < 0; }, width);
  if (llvm::equal(mask, llvm::seq(0, width))) return value;
  return CreateShuffleVector(value, llvm::Constant::getNullValue(value->getType()), mask);
}

Value* Builder::by_registers(llvm::ArrayRef<Value*> operands,
                             llvm::function_ref<Value*(llvm::ArrayRef<Value*>)> instruction) {
  const int width = width_of(operands.front());
  const int each = std::clamp(width, 4, std::max(cpu_.x86_vector_bits / 32, 4));
  llvm::SmallVector<Value*, 4> results;
  for (int first = 0; first < width; first += each) {
    llvm::SmallVector<int, 16> sources(each, -1);
    std::iota(sources.begin(), sources.begin() + std::min(each, width), first);
    llvm::SmallVector<Value*, 3> parts;
    for (Value* operand : operands) parts.push_back(permute(operand, sources));
    results.push_back(instruction(parts));
  }
  Value* whole = results.size() == 1 ? results.front() : llvm::concatenateVectors(*this, results);
  return permute(whole, llvm::to_vector<64>(llvm::seq(0, width)));
}

Value* Builder::multiply_add(Value* left, Value* right, Value* addend) {
  unify({&left, &right, &addend});
  if (!cpu_.fused_multiply_add) return CreateFAdd(CreateFMul(left, right), addend);
  return CreateIntrinsic(llvm::Intrinsic::fma, {left->getType()}, {left, right, addend});
}

Mask Builder::intersect(const Mask& left, const Mask& right) {
  Value* first = left.dynamic;
  Value* second = right.dynamic;
  const uint64_t bits = left.bits & right.bits;
  if (first == nullptr || second == nullptr) return {bits, first == nullptr ? second : first};
  unify({&first, &second});
  return {bits, CreateAnd(first, second)};
}

Mask Builder::complement(const Mask& mask, int width) {
  if (mask.dynamic == nullptr) return {.bits = ~mask.bits};
  return {.dynamic = CreateNot(as_value(mask, width))};
}

Value* Builder::as_value(const Mask& mask, int width) {
  llvm::SmallVector<llvm::Constant*, 64> bits;
  for (int lane = 0; lane < width; ++lane) bits.push_back(getInt1(mask.may_hold(lane)));
  llvm::Constant* fixed = width == 1 ? bits.front() : llvm::ConstantVector::get(bits);
  if (mask.dynamic == nullptr) return fixed;
  Value* dynamic = broadcast(mask.dynamic, width);
  return fixed->isAllOnesValue() ? dynamic : CreateAnd(dynamic, fixed);
}

Value* Builder::any(const Mask& mask, int width) {
  if (mask.dynamic == nullptr || mask.bits == 0) return getInt1(mask.bits != 0);
  return width_of(mask.dynamic) == 1 ? mask.dynamic : CreateOrReduce(as_value(mask, width));
}

llvm::AllocaInst* Builder::allocate(llvm::Type* type) {
  const InsertPointGuard restore(*this);
  llvm::BasicBlock& entry = function_.getEntryBlock();
  SetInsertPoint(&entry, entry.begin());
  return CreateAlloca(type);
}

llvm::BasicBlock* Builder::new_block(const char* name) {
  return llvm::BasicBlock::Create(getContext(), name, &function_);
}

void Builder::emit_if(Value* condition, llvm::function_ref<void()> then) {
  if (condition == nullptr || condition == getTrue()) {
    then();
    return;
  }
  llvm::BasicBlock* taken = new_block("then");
  llvm::BasicBlock* after = new_block("after");
  CreateCondBr(condition, taken, after);
  SetInsertPoint(taken);
  then();
  CreateBr(after);
  after->moveAfter(GetInsertBlock());
  SetInsertPoint(after);
}

}  // namespace plait::codegen
