#include "units.h"

#include <fmt/format.h>
#include "arm.h"
#include "rvv.h"

namespace plait::codegen::c {
namespace {

constexpr std::string_view kScalarPreamble = R"(#if defined(__GNUC__) && !defined(__clang__)
/* A tile of sums takes nearly every register, and these passes would make it spill. */
#pragma GCC optimize("no-schedule-insns", "no-tree-reassoc", "no-tree-ter")
#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#pragma GCC optimize("no-tree-slp-vectorize") /* Packing four bytes is slower than storing them. */
#endif
#endif

)";

// gcc finds the instruction only where the bounds are not already in registers.
constexpr const char* kSaturate =
    R"(#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SAT)
  __asm__("ssat %0, #{0}, %1" : "=r"(a) : "r"(a));
  return a;
#else
  return a < {1} ? {1} : a > {2} ? {2} : a;
#endif
)";

constexpr const char* kHighProductOfHalves =
    R"(/* The high word of a * b + 65536 * c, for a core whose products have only 32 bits. */
__attribute__((always_inline))
static inline int32_t high_product(int32_t a, int32_t b, int32_t c) {
  const int32_t a_low = a & 0xffff, a_high = a >> 16, b_low = b & 0xffff, b_high = b >> 16;
  const int32_t one = a_high * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16) + c;
  const int32_t other = a_low * b_high + (one & 0xffff);
  return a_high * b_high + (one >> 16) + (other >> 16);
}
)";

}  // namespace

std::string_view unit_preamble(const Machine& machine) {
  if (machine.dot_unit == DotUnit::Rvv) return rvv_preamble();
  if (machine.dot_unit == DotUnit::Scalar) return kScalarPreamble;
  return arm_preamble(machine.dot_unit);
}

std::optional<Code> select_scalar(Frame& frame, ExpressionWriter& writer, const Expr& expr) {
  const Machine& machine = frame.library.machine();
  // A CPU with MVE has the DSP too.
  if (sums_neighbours(machine.dot_unit)) return select_dsp_scalar(frame, writer, expr);
  const std::optional<Saturation> clamp = match_saturation(expr);
  if (clamp && clamp->is_signed && machine.dot_unit == DotUnit::Scalar) {
    const int64_t most = (int64_t{1} << (clamp->bits - 1)) - 1;
    return frame.library.call(fmt::format("saturate_i{}", clamp->bits), DType::Int32, DType::Int32,
                              fmt::format(kSaturate, clamp->bits, -most - 1, most),
                              {writer.value(clamp->value)});
  }
  const std::optional<HighProduct> product =
      machine.has_long_multiply ? std::nullopt : match_rounded_high_product(expr);
  if (!product) return std::nullopt;
  const Code left = writer.value(product->left);
  return frame.library.call(
      "high_product", kHighProductOfHalves,
      {left, writer.value(product->right), integer_literal(product->addend >> 16)});
}

bool write_unit_vector(Frame& frame, const Stmt& vector, Lines& lines) {
  if (write_dot_products(frame, {&vector, 1}, lines) > 0) return true;
  switch (frame.library.unit()) {
    case DotUnit::Dsp: return write_dsp_vector(frame, *vector, lines);
    case DotUnit::Mve: return write_mve_vector(frame, *vector, lines);
    case DotUnit::Rvv: return write_rvv_vector(frame, *vector, lines);
    default: return false;
  }
}

bool unrolls_lanes(const Machine& machine, const StmtNode& vector) {
  if (machine.vector_bytes == 0) return true;
  bool is_tile = machine.dot_unit == DotUnit::Scalar &&
                 vector.var.extent() <= machine.dot_tiles.dense_channels;
  visit(vector.body(), [&](const Stmt& stmt) {
    if (stmt->kind != StmtKind::Store) return;
    is_tile &= stmt->buffer->space == Space::Local && stmt->buffer->dtype == DType::Int32;
  });
  return is_tile;
}

}  // namespace plait::codegen::c
