// Each polynomial is a minimax fit for the relative error of the final result, made one coefficient
// at a time so that the later ones make up for the rounding of the earlier. All are within a
// quarter of a unit in the last place; the rest of the error is from evaluating them.
#include "elementary.h"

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
// (erf(x) - x) / x in terms of x^2, for |x| <= kErfSplit.
constexpr double kErfSplit = 0.875;
constexpr std::array kErf = {0.12837915F,   -0.37612507F,  0.11281961F,
                             -0.026772091F, 0.0050014723F, -0.00060342613F};
// log(1 - erf(x)) in terms of x - kErfSplit, up to x = 4.
constexpr std::array kErfTail = {-1.5328244F,  -2.430223F,     -0.826503F,    -0.04704516F,
                                 0.011555099F, -0.0022996666F, 0.00026922955F};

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

/// exp(x) is `fraction * 2^n`.
struct SplitExp {
  Value* fraction;
  Value* n;  // An i32.
};

SplitExp split_exp(Builder& b, Value* x) {
  // Floats of this size are 1 apart, so adding it rounds to an integer, held in the low bits.
  Value* rounder = Builder::real(x, 0x1.8p23);
  Value* shifted = b.multiply_add(x, Builder::real(x, std::numbers::log2e), rounder);
  Value* n = b.CreateFSub(shifted, rounder);
  Value* r = b.multiply_add(n, Builder::real(x, -kLn2High), x);
  r = b.multiply_add(n, Builder::real(x, -kLn2Low), r);
  Value* excess = b.multiply_add(polynomial(b, kExp, r), b.CreateFMul(r, r), r);
  return {b.CreateFAdd(excess, Builder::real(x, 1)),
          b.CreateSub(to_bits(b, shifted), to_bits(b, rounder))};
}

/// For an integer `n` in the range of normal exponents.
Value* power_of_two(Builder& b, Value* n) {
  return from_bits(b,
                   b.CreateShl(b.CreateAdd(n, Builder::integer(n, kExponentBias)), kFractionBits));
}

/// For |x| < 87, or NaN.
Value* moderate_exp(Builder& b, Value* x) {
  const auto [fraction, n] = split_exp(b, x);
  return b.CreateFMul(fraction, power_of_two(b, n));
}

/// Chooses by the size of `x`, and gives the result its sign.
Value* odd_function(Builder& b, Value* x, Value* size, double split, Value* small, Value* large) {
  Value* result = b.CreateSelect(b.CreateFCmpOLT(size, Builder::real(x, split)), small, large);
  return b.CreateCopySign(result, x);
}

}  // namespace

Value* emit_exp(Builder& b, Value* x) {
  // At these limits the result is already 0 or infinite.
  const auto [fraction, n] = split_exp(b, limit(b, Op::Min, limit(b, Op::Max, x, -104), 89));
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
  return odd_function(b, x, size, kTanhSplit, small, large);
}

Value* emit_erf(Builder& b, Value* x) {
  Value* size = limit(b, Op::Min, magnitude(b, x), 4);  // The result is 1 from there on.
  Value* small = b.multiply_add(polynomial(b, kErf, b.CreateFMul(size, size)), size, size);
  Value* log_tail = polynomial(b, kErfTail, b.CreateFSub(size, Builder::real(x, kErfSplit)));
  Value* large = b.CreateFSub(Builder::real(x, 1), moderate_exp(b, log_tail));
  return odd_function(b, x, size, kErfSplit, small, large);
}

}  // namespace plait::codegen
