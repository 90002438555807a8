#include "arm.h"

#include <bit>

namespace plait::codegen::c {
namespace {

// In a sum of products every register is taken, so its instructions are volatile: they stay in
// this order, and each load steps its pointer, leaving the compiler only to name the registers.
constexpr std::string_view kDspPreamble = R"(#ifndef __ARM_FEATURE_DSP
#error "this code needs the DSP extension: build it with -mcpu=cortex-m4 or the like"
#endif
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-schedule-insns")     /* Hoisting loads makes it spill. */
#pragma GCC optimize("no-tree-slp-vectorize") /* Packing four bytes is slower than storing them. */
#endif
#define FENCE __asm__ volatile("" ::: "memory")
#define LOAD(a, p, step) __asm__ volatile("ldr %0, [%1], %2" : "=r"(a), "+r"(p) : "i"(step))
#define LOAD_TWO(a, b, p, step) \
  __asm__ volatile("ldrd %0, %1, [%2], %3" : "=r"(a), "=r"(b), "+r"(p) : "i"(step))
#define EVEN_BYTES(to, a) __asm__ volatile("sxtb16 %0, %1" : "=r"(to) : "r"(a))
#define ODD_BYTES(to, a) __asm__ volatile("sxtb16 %0, %1, ror #8" : "=r"(to) : "r"(a))
#define DOT_FIRST(sum, a, b) __asm__ volatile("smuad %0, %1, %2" : "=r"(sum) : "r"(a), "r"(b))
#define DOT(sum, a, b) __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b))

)";

constexpr std::string_view kMvePreamble = R"c(#ifndef __ARM_FEATURE_MVE
#error "this code needs MVE: build it with -mcpu=cortex-m55 -mfloat-abi=hard or the like"
#endif
#include <arm_mve.h>
#ifdef __clang__
/* clang vectorizes an outer loop with gathers, which are slow, and version 19 may lose its exit. */
#define SCALAR _Pragma("clang loop vectorize(disable)")
#else
#define SCALAR
#endif
#define FENCE __asm__ volatile("" ::: "memory")
#define LOAD(a, p, step) __asm__ volatile("vldrb.u8 %q0, [%1], %2" : "=w"(a), "+r"(p) : "i"(step))
#define DOT_FIRST(sum, a, b) \
  __asm__ volatile("vmladav.s8 %0, %q1, %q2" : "=r"(sum) : "w"(a), "w"(b))
#define DOT(sum, a, b) __asm__ volatile("vmladava.s8 %0, %q1, %q2" : "+r"(sum) : "w"(a), "w"(b))
#define LOAD_WIDENED(a, p, step) \
  __asm__ volatile("vldrb.s16 %q0, [%1], %2" : "=w"(a), "+l"(p) : "i"(step))
#define WIDE_DOT_FIRST(sum, a, b) \
  __asm__ volatile("vmladav.s16 %0, %q1, %q2" : "=r"(sum) : "w"(a), "w"(b))
#define WIDE_DOT(sum, a, b) \
  __asm__ volatile("vmladava.s16 %0, %q1, %q2" : "+r"(sum) : "w"(a), "w"(b))

__attribute__((unused)) static inline int is_nan(float a) {
  uint32_t bits;
  memcpy(&bits, &a, sizeof bits);
  return (bits & 0x7fffffffu) > 0x7f800000u;
}

)c";

}  // namespace

std::string_view arm_preamble(DotUnit unit) {
  if (!sums_neighbours(unit)) return "";
  return unit == DotUnit::Dsp ? kDspPreamble : kMvePreamble;
}

std::optional<Saturation> match_saturation(const Expr& expr) {
  if (expr->dtype != DType::Int32 || !has_literal(expr, Op::Min) ||
      !has_literal(expr->operands[0], Op::Max))
    return {};
  const int64_t low = expr->operands[0]->operands[1]->value.as_int();
  const int64_t count = expr->operands[1]->value.as_int() + 1;
  if (count < 2 || !std::has_single_bit(static_cast<uint64_t>(count)) ||
      (low != 0 && low != -count))
    return {};
  return Saturation{expr->operands[0]->operands[0],
                    std::countr_zero(static_cast<uint64_t>(count - low)), low != 0};
}

Expr widened_load(const Expr& expr, DType type) {
  if (expr->kind != ExprKind::Cast || expr->dtype != DType::Int32) return {};
  const Expr& operand = expr->operands[0];
  return operand->kind == ExprKind::Load && operand->dtype == type ? operand : Expr();
}

std::optional<Code> vector_address(Frame& frame, const Buffer& buffer, const Index& offset,
                                   const Var& lane) {
  const Index first = offset - lane;
  if (first.depends_on(lane) || first.is_checked()) return std::nullopt;
  // It is in a register, and its array may be stale.
  if (first.is_constant() && frame.vectors.contains({buffer, first.constant()}))
    return std::nullopt;
  return Code{'&' + ExpressionWriter::lone_element(frame, buffer, first).text, Precedence::Unary};
}

}  // namespace plait::codegen::c
