// Each polynomial is a minimax fit for the relative error of the final result, made one coefficient
// at a time so that the later ones make up for the rounding of the earlier. All are within a
// quarter of a unit in the last place; the rest of the error is from evaluating them.
#include "elementary.h"

#include <llvm/IR/IntrinsicsX86.h>

#include <array>
#include <limits>
#include <numbers>
#include <span>

#include "arithmetic.h"

namespace plait::codegen {
namespace {

// Coefficients start with the constant one.
// (exp(r) - 1 - r) / r^2, for |r| <= log(2) / 2.
constexpr std::array kExp = {0.49999994F, 0.16666521F, 0.041668274F, 0.00836868F, 0.0013820099F};
// (log(1 + f) - f) / f^2, for 1 + f between sqrt(1/2) and sqrt(2).
constexpr std::array kLog = {-0.49999988F, 0.33333325F,  -0.25001603F, 0.20002007F, -0.16608667F,
                             0.14180936F,  -0.13245289F, 0.12910962F,  -0.07624563F};
// (tanh(x) - x) / x^3 in terms of x^2, for |x| <= kTanhSplit.
constexpr double kTanhSplit = 0.625;
constexpr std::array kTanh = {-0.3333328F, 0.1333141F, -0.05373714F, 0.020630825F, -0.005695813F};
// (log(1 - erf(x)) + x) / x, for x from 0 to 4.
constexpr std::array kErf = {-0.12837917F,   -0.63661957F,     -0.102776304F,
                             0.01914782F,    0.00016951168F,   -0.0016756871F,
                             0.00063737057F, -0.000118863514F, 9.388208e-06F};

// (sin(r) - r) / r^3 and (cos(r) - 1) / r^2 in terms of r^2, for |r| <= pi / 4.
constexpr std::array kSin = {-0.16666655F, 0.008332189F, -0.00019518285F};
constexpr std::array kCos = {-0.5F, 0.041666646F, -0.001388731F, 2.4432327e-05F};
// pi / 2 in two doubles. The first one's product with any count of quarter turns is exact.
constexpr double kQuarterHigh = 0x1.921fb544p0;
constexpr double kQuarterLow = 0x1.0b4611a626331p-34;

// The first part has few enough bits that its product with any exponent is exact.
constexpr double kLn2High = 0x1.62ep-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;
constexpr int kFractionBits = 23;
constexpr int kExponentBias = 127;

Value* to_bits(Builder& b, Value* x) {
  return b.CreateBitCast(x, Builder::shaped_like(b.getInt32Ty(), x));
}

Value* from_bits(Builder& b, Value* bits) {
  return b.CreateBitCast(bits, Builder::shaped_like(b.getFloatTy(), bits));
}

Value* magnitude(Builder& b, Value* x) { return b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }

/// `bound` is Min or Max. NaN passes through.
Value* limit(Builder& b, Op bound, Value* x, double value) {
  return emit_binary(b, bound, DType::Float32, x, Builder::real(x, value));
}

Value* polynomial(Builder& b, std::span<const float> coefficients, Value* x) {
  Value* sum = Builder::real(x, coefficients.back());
  for (size_t power = coefficients.size() - 1; power-- > 0;) {
    sum = b.multiply_add(sum, x, Builder::real(x, coefficients[power]));
  }
  return sum;
}

/// exp(x) is `(1 + excess) * 2^n`.
struct SplitExp {
  Value* excess;
  Value* n;      // An i32.
  Value* whole;  // The same as a float.
};

/// `remainder` gives x - n * log(2), for an n that is a float.
SplitExp split_exp(Builder& b, Value* x, llvm::function_ref<Value*(Value*)> remainder) {
  // Floats of this size are 1 apart, so adding it rounds to an integer, held in the low bits.
  Value* rounder = Builder::real(x, 0x1.8p23);
  Value* shifted = b.multiply_add(x, Builder::real(x, std::numbers::log2e), rounder);
  Value* n = b.CreateFSub(shifted, rounder);
  Value* r = remainder(n);
  return {b.multiply_add(polynomial(b, kExp, r), b.CreateFMul(r, r), r),
          b.CreateSub(to_bits(b, shifted), to_bits(b, rounder)), n};
}

SplitExp split_exp(Builder& b, Value* x) {
  return split_exp(b, x, [&](Value* n) {
    return b.multiply_add(n, Builder::real(x, -kLn2Low),
                          b.multiply_add(n, Builder::real(x, -kLn2High), x));
  });
}

/// For an integer `n` in the range of normal exponents.
Value* power_of_two(Builder& b, Value* n) {
  return from_bits(b,
                   b.CreateShl(b.CreateAdd(n, Builder::integer(n, kExponentBias)), kFractionBits));
}

Value* plus_one(Builder& b, Value* x) { return b.CreateFAdd(x, Builder::real(x, 1)); }

/// For |x| < 87, or NaN.
Value* moderate_exp(Builder& b, Value* x) {
  const auto [excess, n, whole] = split_exp(b, x);
  return b.CreateFMul(plus_one(b, excess), power_of_two(b, n));
}

}  // namespace

Value* emit_exp(Builder& b, Value* x) {
  // At these limits the result is already 0 or infinite.
  const auto [excess, n, whole] = split_exp(b, limit(b, Op::Min, limit(b, Op::Max, x, -104), 89));
  Value* fraction = plus_one(b, excess);
  if (b.cpu().x86_vector_bits == 512 && Builder::width_of(x) % 16 == 0) {
    return b.by_registers({fraction, whole}, [&](llvm::ArrayRef<Value*> parts) {
      constexpr int kCurrentRounding = 4;
      return b.CreateIntrinsic(
          llvm::Intrinsic::x86_avx512_mask_scalef_ps_512, {},
          {parts[0], parts[1], parts[0], b.getInt16(UINT16_MAX), b.getInt32(kCurrentRounding)});
    });
  }
  // 2^n itself may not be a float. In two steps, only the second can round or overflow.
  Value* half = b.CreateAShr(n, 1);
  Value* partly_scaled = b.CreateFMul(fraction, power_of_two(b, half));
  return b.CreateFMul(partly_scaled, power_of_two(b, b.CreateSub(n, half)));
}

Value* emit_log(Builder& b, Value* x) {
  auto real = [&](double value) { return Builder::real(x, value); };
  constexpr double kInfinity = std::numeric_limits<double>::infinity();

  // x is (1 + f) * 2^n. Counting from the bits of sqrt(1/2) puts 1 + f in kLog's range.
  Value* is_denormal = b.CreateFCmpOLT(x, real(std::numeric_limits<float>::min()));
  Value* bits = to_bits(b, b.CreateFMul(x, b.CreateSelect(is_denormal, real(0x1p24), real(1))));
  Value* distance = b.CreateSub(bits, to_bits(b, real(std::numbers::sqrt2 / 2)));
  Value* exponent = b.CreateAShr(distance, kFractionBits);
  Value* f =
      b.CreateFSub(from_bits(b, b.CreateSub(bits, b.CreateShl(exponent, kFractionBits))), real(1));
  Value* n = b.CreateFSub(b.CreateSIToFP(exponent, x->getType()),
                          b.CreateSelect(is_denormal, real(24), real(0)));

  Value* low = b.CreateFMul(n, real(kLn2Low));
  Value* correction = b.multiply_add(polynomial(b, kLog, f), b.CreateFMul(f, f), low);
  Value* result = b.multiply_add(n, real(kLn2High), b.CreateFAdd(f, correction));

  result = b.CreateSelect(b.CreateFCmpOLT(x, real(kInfinity)), result, x);
  result = b.CreateSelect(b.CreateFCmpOEQ(x, real(0)), real(-kInfinity), result);
  return b.CreateSelect(b.CreateFCmpOLT(x, real(0)), llvm::ConstantFP::getQNaN(x->getType()),
                        result);
}

Value* emit_tanh(Builder& b, Value* x) {
  Value* size = limit(b, Op::Min, magnitude(b, x), 10);  // The result is 1 from there on.
  Value* square = b.CreateFMul(size, size);
  Value* small = b.multiply_add(b.CreateFMul(polynomial(b, kTanh, square), square), size, size);
  Value* one = Builder::real(x, 1);
  Value* growth = b.CreateFAdd(moderate_exp(b, b.CreateFAdd(size, size)), one);
  Value* large = b.CreateFSub(one, b.CreateFDiv(Builder::real(x, 2), growth));
  Value* is_small = b.CreateFCmpOLT(size, Builder::real(x, kTanhSplit));
  return b.CreateCopySign(b.CreateSelect(is_small, small, large), x);
}

// 1 - exp(t) is (1 - 2^n) - 2^n * excess, which loses nothing where t is small.
Value* emit_erf(Builder& b, Value* x) {
  Value* size = limit(b, Op::Min, magnitude(b, x), 4);  // The result is 1 from there on.
  Value* slope = polynomial(b, kErf, size);
  Value* falling = b.CreateFNeg(size);
  const auto [excess, n, whole] =
      split_exp(b, b.multiply_add(size, slope, falling), [&](Value* count) {
        return b.multiply_add(size, slope,
                              b.multiply_add(count, Builder::real(x, -std::numbers::ln2), falling));
      });
  Value* power = power_of_two(b, n);
  return b.CreateCopySign(
      b.multiply_add(b.CreateFNeg(power), excess, b.CreateFSub(Builder::real(x, 1), power)), x);
}

// The turns come off in double, which leaves enough digits even beside a multiple of pi.
Value* emit_sine(Builder& b, Value* x, bool is_cosine) {
  Value* rounder = Builder::real(x, 0x1.8p23);
  Value* shifted = b.multiply_add(x, Builder::real(x, 2 * std::numbers::inv_pi), rounder);
  llvm::Type* doubles = Builder::shaped_like(b.getDoubleTy(), x);
  Value* turns = b.CreateFPExt(b.CreateFSub(shifted, rounder), doubles);
  Value* rest = b.CreateFPExt(x, doubles);
  for (const double part : {kQuarterHigh, kQuarterLow})
    rest = b.multiply_add(turns, Builder::real(turns, -part), rest);
  Value* r = b.CreateFPTrunc(rest, x->getType());
  Value* square = b.CreateFMul(r, r);
  Value* sine =
      b.CreateCopySign(b.multiply_add(polynomial(b, kSin, square), b.CreateFMul(square, r), r), r);
  Value* cosine = b.multiply_add(polynomial(b, kCos, square), square, Builder::real(x, 1));
  Value* quarter = to_bits(b, shifted);
  if (is_cosine) quarter = b.CreateAdd(quarter, Builder::integer(quarter, 1));
  Value* size = b.CreateSelect(b.CreateIsNull(b.CreateAnd(quarter, 1)), sine, cosine);
  return from_bits(b, b.CreateXor(to_bits(b, size), b.CreateShl(b.CreateAnd(quarter, 2), 30)));
}

}  // namespace plait::codegen
