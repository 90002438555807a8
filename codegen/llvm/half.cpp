// Where the CPU has no instructions for these casts, LLVM would call a helper for each lane, from a
// library that the process may not have. Integer arithmetic does them on whole vectors.
#include "half.h"

namespace plait::codegen {
namespace {

constexpr int kDroppedBits = 23 - 10;
constexpr int64_t kBiasChange = int64_t{127 - 15} << 23;
constexpr int64_t kHalfInfinity = 0x7c00;
constexpr int64_t kHalfNan = 0x7e00;
constexpr int64_t kHalfSign = 0x8000;
constexpr int64_t kSmallestNormalHalf = 0x0400;

/// To Float32, making an inexact result odd. That keeps it off the ties of any narrower format, so
/// rounding it again gives what rounding `value` would.
Value* round_to_odd(Builder& b, Value* value) {
  Value* nearest = b.CreateFPTrunc(value, Builder::shaped_like(b.getFloatTy(), value));
  Value* rounded =
      b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, b.CreateFPExt(nearest, value->getType()));
  Value* exact = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value);
  llvm::Type* words = Builder::shaped_like(b.getInt32Ty(), value);
  Value* went_up = b.CreateZExt(b.CreateFCmpOGT(rounded, exact), words);
  Value* truncated = b.CreateSub(b.CreateBitCast(nearest, words), went_up);
  Value* inexact = b.CreateZExt(b.CreateFCmpONE(rounded, exact), words);
  return b.CreateBitCast(b.CreateOr(truncated, inexact), nearest->getType());
}

}  // namespace

Value* widen_half(Builder& b, Value* half) {
  llvm::Type* floats = Builder::shaped_like(b.getFloatTy(), half);
  if (b.cpu().half_casts) {
    return b.CreateFPExt(b.CreateBitCast(half, Builder::shaped_like(b.getHalfTy(), half)), floats);
  }
  Value* bits = b.CreateZExt(half, Builder::shaped_like(b.getInt32Ty(), half));
  auto word = [&](int64_t value) { return Builder::integer(bits, value); };
  Value* magnitude = b.CreateAnd(bits, kHalfSign - 1);
  Value* is_finite = b.CreateICmpSLT(magnitude, word(kHalfInfinity));
  Value* bias = b.CreateSelect(is_finite, word(kBiasChange), word(2 * kBiasChange));
  Value* normal = b.CreateAdd(b.CreateShl(magnitude, kDroppedBits), bias);
  Value* units = b.CreateSIToFP(magnitude, floats);
  Value* denormal =
      b.CreateBitCast(b.CreateFMul(units, Builder::real(units, 0x1p-24)), bits->getType());
  Value* is_denormal = b.CreateICmpSLT(magnitude, word(kSmallestNormalHalf));
  Value* sign = b.CreateShl(b.CreateAnd(bits, kHalfSign), 16);
  return b.CreateBitCast(b.CreateOr(b.CreateSelect(is_denormal, denormal, normal), sign), floats);
}

Value* narrow_to_half(Builder& b, Value* value) {
  if (value->getType()->getScalarType()->isDoubleTy()) value = round_to_odd(b, value);
  llvm::Type* halves = Builder::shaped_like(b.getInt16Ty(), value);
  if (b.cpu().half_casts) {
    return b.CreateBitCast(b.CreateFPTrunc(value, Builder::shaped_like(b.getHalfTy(), value)),
                           halves);
  }
  llvm::Type* words = Builder::shaped_like(b.getInt32Ty(), value);
  Value* size = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value);
  Value* bits = b.CreateBitCast(size, words);
  auto word = [&](int64_t constant) { return Builder::integer(bits, constant); };
  auto is_below = [&](double limit) { return b.CreateFCmpOLT(size, Builder::real(size, limit)); };

  // Adding just under half a unit, and the last kept bit, rounds ties to even.
  Value* is_odd = b.CreateAnd(b.CreateLShr(bits, kDroppedBits), 1);
  Value* nudge = b.CreateAdd(is_odd, word((1 << (kDroppedBits - 1)) - 1 - kBiasChange));
  Value* normal = b.CreateLShr(b.CreateAdd(bits, nudge), kDroppedBits);
  // Floats from 0.5 up are 2^-24 apart, as denormal halves are, so the addition does the rounding.
  Value* anchor = Builder::real(size, 0.5);
  Value* denormal = b.CreateSub(b.CreateBitCast(b.CreateFAdd(size, anchor), words),
                                b.CreateBitCast(anchor, words));
  Value* special = b.CreateSelect(b.CreateFCmpUNO(size, size), word(kHalfNan), word(kHalfInfinity));

  Value* finite = b.CreateSelect(is_below(0x1p-14), denormal, normal);
  Value* magnitude = b.CreateSelect(is_below(0x1p16), finite, special);
  Value* sign = b.CreateAnd(b.CreateLShr(b.CreateBitCast(value, words), 16), kHalfSign);
  return b.CreateTrunc(b.CreateOr(magnitude, sign), halves);
}

Value* widen_bfloat(Builder& b, Value* half) {
  Value* bits = b.CreateZExt(half, Builder::shaped_like(b.getInt32Ty(), half));
  return b.CreateBitCast(b.CreateShl(bits, 16), Builder::shaped_like(b.getFloatTy(), half));
}

Value* narrow_to_bfloat(Builder& b, Value* value) {
  Value* bits = b.CreateBitCast(value, Builder::shaped_like(b.getInt32Ty(), value));
  Value* nudge =
      b.CreateAdd(b.CreateAnd(b.CreateLShr(bits, 16), 1), Builder::integer(bits, 0x7fff));
  Value* rounded = b.CreateSelect(b.CreateFCmpUNO(value, value), b.CreateOr(bits, 0x400000),
                                  b.CreateAdd(bits, nudge));
  return b.CreateTrunc(b.CreateLShr(rounded, 16), Builder::shaped_like(b.getInt16Ty(), value));
}

}  // namespace plait::codegen
