#include "arithmetic.h"

#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

#include <array>
#include <cmath>
#include <numeric>

#include "elementary.h"
#include "half.h"
#include "plait/ir/error.h"

namespace plait::codegen {
namespace {

namespace intrinsic = llvm::Intrinsic;

/// Calls libm's function for each lane. `name` is that of the double version.
Value* call_libm(Builder& b, std::string name, llvm::ArrayRef<Value*> operands) {
  llvm::Type* element = operands.front()->getType()->getScalarType();
  if (element->isFloatTy()) name += 'f';
  const llvm::SmallVector<llvm::Type*, 2> parameters(operands.size(), element);
  const llvm::FunctionCallee callee = b.GetInsertBlock()->getModule()->getOrInsertFunction(
      name, llvm::FunctionType::get(element, parameters, false));
  const int width = Builder::width_of(operands.front());
  Value* result = llvm::PoisonValue::get(operands.front()->getType());
  for (int lane = 0; lane < width; ++lane) {
    llvm::SmallVector<Value*, 2> arguments;
    for (Value* operand : operands) arguments.push_back(b.lane_of(operand, lane));
    llvm::CallInst* call = b.CreateCall(callee, arguments);
    call->addFnAttr(llvm::Attribute::NoBuiltin);  // Or LLVM may call some other function instead.
    call->setDoesNotAccessMemory();
    call->setDoesNotThrow();
    result = width == 1 ? call : b.CreateInsertElement(result, call, lane);
  }
  return result;
}

/// Huge angles need hundreds of digits of pi, and are rare enough to leave to libm, lane by lane.
Value* sine_of_any_angle(Builder& b, Op op, Value* x) {
  Value* moderate = emit_sine(b, x, op == Op::Cos);
  Value* is_huge =
      b.CreateFCmpOGT(b.CreateUnaryIntrinsic(intrinsic::fabs, x), Builder::real(x, kLargestAngle));
  Value* result = b.allocate(x->getType());
  b.CreateStore(moderate, result);
  b.emit_if(Builder::width_of(x) > 1 ? b.CreateOrReduce(is_huge) : is_huge, [&] {
    b.CreateStore(b.CreateSelect(is_huge, call_libm(b, std::string(name_of(op)), x), moderate),
                  result);
  });
  return b.CreateLoad(x->getType(), result);
}

Value* float_bits(Builder& b, Value* x) {
  const unsigned width = x->getType()->getScalarSizeInBits();
  Value* bits = b.CreateBitCast(x, x->getType()->getWithNewType(b.getIntNTy(width)));
  return b.CreateSelect(b.CreateFCmpORD(x, x), bits,
                        Builder::integer(bits, width == 32 ? INT32_MAX : INT64_MAX));
}

Value* float_unary(Builder& b, Op op, DType type, Value* x) {
  const bool is_single = type == DType::Float32;
  switch (op) {
    case Op::Neg: return b.CreateFNeg(x);
    case Op::Abs: return b.CreateUnaryIntrinsic(intrinsic::fabs, x);
    case Op::Floor: return b.CreateUnaryIntrinsic(intrinsic::floor, x);
    case Op::Ceil: return b.CreateUnaryIntrinsic(intrinsic::ceil, x);
    case Op::Round: return b.CreateUnaryIntrinsic(intrinsic::rint, x);
    case Op::Bits: return float_bits(b, x);
    case Op::Sqrt: return b.CreateUnaryIntrinsic(intrinsic::sqrt, x);
    case Op::Exp: return is_single ? emit_exp(b, x) : call_libm(b, "exp", x);
    case Op::Log: return is_single ? emit_log(b, x) : call_libm(b, "log", x);
    case Op::Tanh: return is_single ? emit_tanh(b, x) : call_libm(b, "tanh", x);
    case Op::Erf: return is_single ? emit_erf(b, x) : call_libm(b, "erf", x);
    case Op::Sin:
    case Op::Cos:
      return is_single ? sine_of_any_angle(b, op, x) : call_libm(b, std::string(name_of(op)), x);
    default: throw InternalError("not a unary operation on floats");
  }
}

/// x86's instructions give their second operand if either is NaN. That is all it takes when the
/// first is a number, as in a ReLU; otherwise the first needs a test of its own.
Value* float_extremum(Builder& b, Op op, Value* first, Value* second) {
  if (b.cpu().nan_min_max) {
    return op == Op::Min ? b.CreateMinimum(first, second) : b.CreateMaximum(first, second);
  }
  auto is_number = [](Value* value) {
    return llvm::PatternMatch::match(value, llvm::PatternMatch::m_NonNaN());
  };
  if (is_number(second)) std::swap(first, second);
  Value* wins = op == Op::Min ? b.CreateFCmpOLT(first, second) : b.CreateFCmpOGT(first, second);
  Value* result = b.CreateSelect(wins, first, second);
  return is_number(first) ? result : b.CreateSelect(b.CreateFCmpORD(first, first), result, first);
}

Value* float_binary(Builder& b, Op op, Value* left, Value* right) {
  switch (op) {
    case Op::Add: return b.CreateFAdd(left, right);
    case Op::Sub: return b.CreateFSub(left, right);
    case Op::Mul: return b.CreateFMul(left, right);
    case Op::Div: return b.CreateFDiv(left, right);
    case Op::Rem: return call_libm(b, "fmod", {left, right});
    case Op::Pow: return call_libm(b, "pow", {left, right});
    case Op::Min:
    case Op::Max: return float_extremum(b, op, left, right);
    case Op::Equal: return b.CreateFCmpOEQ(left, right);
    case Op::Less: return b.CreateFCmpOLT(left, right);
    case Op::LessEqual: return b.CreateFCmpOLE(left, right);
    default: throw InternalError("not a binary operation on floats");
  }
}

/// The hardware traps on a divisor of 0, and on the most negative value over -1, so those two
/// divide by 1 instead. The remainder is then right, and the quotient is the product.
Value* divide(Builder& b, Op op, bool has_sign, Value* left, Value* right) {
  Value* traps = b.CreateIsNull(right);
  if (has_sign) traps = b.CreateOr(traps, b.CreateICmpEQ(right, Builder::integer(right, -1)));
  Value* divisor = b.CreateSelect(traps, Builder::integer(right, 1), right);
  if (op == Op::Rem) return has_sign ? b.CreateSRem(left, divisor) : b.CreateURem(left, divisor);
  Value* quotient = has_sign ? b.CreateSDiv(left, divisor) : b.CreateUDiv(left, divisor);
  return b.CreateSelect(traps, b.CreateMul(left, right), quotient);
}

Value* shift(Builder& b, Op op, bool has_sign, Value* value, Value* count) {
  Value* longest = Builder::integer(count, count->getType()->getScalarSizeInBits() - 1);
  Value* fits = b.CreateICmpULE(count, longest);
  if (op == Op::ShiftRight && has_sign) {
    return b.CreateAShr(value, b.CreateSelect(fits, count, longest));
  }
  Value* shifted = op == Op::ShiftLeft ? b.CreateShl(value, count) : b.CreateLShr(value, count);
  return b.CreateSelect(fits, shifted, Builder::integer(value, 0));
}

Value* integer_binary(Builder& b, Op op, bool has_sign, Value* left, Value* right) {
  switch (op) {
    case Op::Add: return b.CreateAdd(left, right);
    case Op::Sub: return b.CreateSub(left, right);
    case Op::Mul: return b.CreateMul(left, right);
    case Op::Div:
    case Op::Rem: return divide(b, op, has_sign, left, right);
    case Op::Min:
      return b.CreateBinaryIntrinsic(has_sign ? intrinsic::smin : intrinsic::umin, left, right);
    case Op::Max:
      return b.CreateBinaryIntrinsic(has_sign ? intrinsic::smax : intrinsic::umax, left, right);
    case Op::And: return b.CreateAnd(left, right);
    case Op::Or: return b.CreateOr(left, right);
    case Op::Xor: return b.CreateXor(left, right);
    case Op::ShiftLeft:
    case Op::ShiftRight: return shift(b, op, has_sign, left, right);
    case Op::Equal: return b.CreateICmpEQ(left, right);
    case Op::Less: return has_sign ? b.CreateICmpSLT(left, right) : b.CreateICmpULT(left, right);
    case Op::LessEqual:
      return has_sign ? b.CreateICmpSLE(left, right) : b.CreateICmpULE(left, right);
    default: throw InternalError("not a binary operation on integers");
  }
}

/// LLVM has an intrinsic for this, but on x86 it goes lane by lane.
Value* saturate_to_integer(Builder& b, DType to, Value* x) {
  const int bits = 8 * byte_size(to);
  const bool has_sign = is_signed(to);
  llvm::Type* type = Builder::shaped_like(b.type_of(to), x);
  const double limit = std::ldexp(1.0, has_sign ? bits - 1 : bits);
  Value* lowest = Builder::real(x, has_sign ? -limit : 0.0);
  Value* number = b.CreateSelect(b.CreateFCmpORD(x, x), x, Builder::real(x, 0));
  Value* raised = b.CreateSelect(b.CreateFCmpOGT(number, lowest), number, lowest);
  const auto highest =
      has_sign ? llvm::APInt::getSignedMaxValue(bits) : llvm::APInt::getMaxValue(bits);
  return b.CreateSelect(b.CreateFCmpOLT(raised, Builder::real(x, limit)),
                        has_sign ? b.CreateFPToSI(raised, type) : b.CreateFPToUI(raised, type),
                        llvm::ConstantInt::get(type, highest));
}

}  // namespace

Value* emit_literal(Builder& b, Scalar value) {
  if (is_half(value.dtype())) {
    uint16_t bits = 0;
    value.store(reinterpret_cast<std::byte*>(&bits));
    return b.getInt16(bits);
  }
  const Value* like = llvm::PoisonValue::get(b.type_of(value.dtype()));
  return is_float(value.dtype()) ? Builder::real(like, value.as_float())
                                 : Builder::integer(like, value.as_int());
}

Value* emit_unary(Builder& b, Op op, DType type, Value* operand) {
  if (is_float(type)) return float_unary(b, op, type, operand);
  switch (op) {
    case Op::Neg: return b.CreateNeg(operand);
    case Op::Not: return b.CreateNot(operand);
    case Op::Abs:
      return is_signed(type) ? b.CreateBinaryIntrinsic(intrinsic::abs, operand, b.getFalse())
                             : operand;
    default: throw InternalError("not a unary operation on integers");
  }
}

Value* emit_binary(Builder& b, Op op, DType type, Value* left, Value* right) {
  b.unify({&left, &right});
  return is_float(type) ? float_binary(b, op, left, right)
                        : integer_binary(b, op, is_signed(type), left, right);
}

Value* emit_cast(Builder& b, DType from, DType to, Value* operand) {
  if (from == to) return operand;
  if (from == DType::Float16) return emit_cast(b, DType::Float32, to, widen_half(b, operand));
  if (from == DType::BFloat16) return emit_cast(b, DType::Float32, to, widen_bfloat(b, operand));
  if (to == DType::BFloat16)
    return narrow_to_bfloat(b, emit_cast(b, from, DType::Float32, operand));
  if (to == DType::Float16) {
    // An integer that Float32 has to round is infinite as a Float16 anyway.
    return narrow_to_half(b,
                          is_float(from) ? operand : emit_cast(b, from, DType::Float32, operand));
  }
  if (to == DType::Bool) {
    return is_float(from) ? b.CreateFCmpUNE(operand, Builder::real(operand, 0))
                          : b.CreateIsNotNull(operand);
  }
  llvm::Type* type = Builder::shaped_like(b.type_of(to), operand);
  if (is_float(from)) {
    return is_float(to) ? b.CreateFPCast(operand, type) : saturate_to_integer(b, to, operand);
  }
  if (!is_float(to)) return b.CreateIntCast(operand, type, is_signed(from));
  return is_signed(from) ? b.CreateSIToFP(operand, type) : b.CreateUIToFP(operand, type);
}

Value* emit_reduction(Builder& b, Op reducer, DType type, Value* value, const Lanes& lanes) {
  // Adding +0 would turn a sum of -0 into +0.
  const bool is_float_sum = reducer == Op::Add && is_float(type);
  const Scalar identity =
      is_float_sum ? Scalar::from_float(type, -0.0) : identity_of(reducer, type);
  value = b.CreateSelect(b.as_value(lanes.active, lanes.width), b.broadcast(value, lanes.width),
                         b.broadcast(emit_literal(b, identity), lanes.width));
  std::array<int, 64> positions{};
  std::iota(positions.begin(), positions.end(), 0);
  for (int half = lanes.width / 2; half > 1; half /= 2) {
    Value* low = b.permute(value, llvm::ArrayRef(positions).slice(0, half));
    Value* high = b.permute(value, llvm::ArrayRef(positions).slice(half, half));
    value = emit_binary(b, reducer, type, low, high);
  }
  Value* first = b.lane_of(value, 0);
  return emit_binary(b, reducer, type, first, b.lane_of(value, 1));
}

}  // namespace plait::codegen
