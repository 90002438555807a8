// The two ways to requantize, which run once for each element of an 8-bit network.
#include "idioms.h"

#include <llvm/IR/IntrinsicsX86.h>

#include <cmath>

#include "arithmetic.h"
#include "plait/codegen/patterns.h"

namespace plait::codegen {
namespace {

using Emit = llvm::function_ref<Value*(const Expr&)>;

/// Whether `expr` is clipped to within [low, high], unless it is NaN.
bool is_clipped(const Expr& expr, double low, double high) {
  const auto is_within = [&](const Expr& bounded) {
    const double bound = bounded->operands[1]->value.as_float();
    return bound >= low && bound <= high;
  };
  return has_literal(expr, Op::Min) && is_within(expr) && has_literal(expr->operands[0], Op::Max) &&
         is_within(expr->operands[0]);
}

Value* round_to_int32(Builder& b, Value* x) {
  llvm::Type* type = Builder::shaped_like(b.getInt32Ty(), x);
  if (Builder::width_of(x) == 4) {
    return b.CreateIntrinsic(llvm::Intrinsic::x86_sse2_cvtps2dq, {}, {x});
  }
  if (Builder::width_of(x) == 8) {
    return b.CreateIntrinsic(llvm::Intrinsic::x86_avx_cvt_ps2dq_256, {}, {x});
  }
  constexpr int kCurrentRounding = 4;
  return b.CreateIntrinsic(
      llvm::Intrinsic::x86_avx512_mask_cvtps2dq_512, {},
      {x, llvm::Constant::getNullValue(type), b.getInt16(-1), b.getInt32(kCurrentRounding)});
}

/// round(x) as 8 or 16 bits. The conversion turns NaN into 0x80000000, whose low bits are the 0
/// that is due.
Value* round_and_narrow(Builder& b, const Expr& cast, Emit value) {
  const Expr& rounded = cast->operands[0];
  if (!is_integer(cast->dtype) || byte_size(cast->dtype) > 2 || !is_apply(rounded, Op::Round) ||
      rounded->dtype != DType::Float32) {
    return nullptr;
  }
  Value* x = value(rounded->operands[0]);
  if (Builder::width_of(x) == 1) return nullptr;
  const double low = identity_of(Op::Max, cast->dtype).as_float();
  const double high = identity_of(Op::Min, cast->dtype).as_float();
  if (!is_clipped(rounded->operands[0], low, high)) {
    x = emit_binary(b, Op::Max, DType::Float32, x, Builder::real(x, low));
    x = emit_binary(b, Op::Min, DType::Float32, x, Builder::real(x, high));
  }
  Value* whole =
      b.by_registers(x, [&](llvm::ArrayRef<Value*> parts) { return round_to_int32(b, parts[0]); });
  return b.CreateTrunc(whole, Builder::shaped_like(b.type_of(cast->dtype), x));
}

/// The even and the odd lanes are multiplied where they are, which saves widening and narrowing.
Value* multiply_high(Builder& b, const Expr& cast, Emit value) {
  const std::optional<HighProduct> high = match_high_product(cast);
  if (!high) return nullptr;
  Value* x = value(high->left);
  Value* y = value(high->right);
  b.unify({&x, &y});
  const int width = Builder::width_of(x);
  if (width < 4) return nullptr;
  const auto products = [&](bool of_odd_lanes) {
    const auto extended = [&](Value* words) {
      Value* pairs = b.CreateBitCast(words, llvm::FixedVectorType::get(b.getInt64Ty(), width / 2));
      return b.CreateAShr(of_odd_lanes ? pairs : b.CreateShl(pairs, 32), 32);
    };
    Value* product = b.CreateMul(extended(x), extended(y));
    Value* addend = Builder::integer(product, high->addend);
    return b.CreateBitCast(b.CreateAdd(product, addend), x->getType());
  };
  llvm::SmallVector<int, 64> high_words;
  for (int lane = 0; lane < width; ++lane) high_words.push_back((lane | 1) + (lane % 2 * width));
  Value* even = products(false);
  return b.CreateShuffleVector(even, products(true), high_words);
}

}  // namespace

Value* emit_idiom(Builder& b, const Expr& expr, Emit value) {
  if (expr->kind != ExprKind::Cast || b.cpu().x86_vector_bits == 0) return nullptr;
  Value* result = round_and_narrow(b, expr, value);
  return result != nullptr ? result : multiply_high(b, expr, value);
}

}  // namespace plait::codegen
