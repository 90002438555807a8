// The DSP extension holds four bytes, or two halfwords, in a general register.
#include <fmt/format.h>

#include "arm.h"

namespace plait::codegen::c {
namespace {

constexpr const char* kWiden = R"(static inline void widen_four(void *to, const void *from) {
  int32_t bytes, even, odd, low, high;
  memcpy(&bytes, from, 4);
  __asm__("sxtb16 %0, %1" : "=r"(even) : "r"(bytes));
  __asm__("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(bytes));
  __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(low) : "r"(even), "r"(odd));
  __asm__("pkhtb %0, %1, %2, asr #16" : "=r"(high) : "r"(odd), "r"(even));
  ((int32_data *)to)[0] = low;
  ((int32_data *)to)[1] = high;
}
)";

constexpr const char* kMultiplyLanes =
    R"(/* sums[i] += (a[i] + offset) * b[i], given the offset in both halves of a word. */
__attribute__((always_inline))
static inline void multiply_four(int32_t *sums, const void *a, uint32_t offsets, const void *b) {
  int32_t a_bytes, b_bytes, x, y;
  memcpy(&a_bytes, a, 4);
  memcpy(&b_bytes, b, 4);
  __asm__ volatile("sxtab16 %0, %1, %2" : "=r"(x) : "r"(offsets), "r"(a_bytes));
  __asm__ volatile("sxtb16 %0, %1" : "=r"(y) : "r"(b_bytes));
  __asm__ volatile("smlabb %0, %1, %2, %0" : "+r"(sums[0]) : "r"(x), "r"(y));
  __asm__ volatile("smlatt %0, %1, %2, %0" : "+r"(sums[2]) : "r"(x), "r"(y));
  __asm__ volatile("sxtab16 %0, %1, %2, ror #8" : "=r"(x) : "r"(offsets), "r"(a_bytes));
  __asm__ volatile("sxtb16 %0, %1, ror #8" : "=r"(y) : "r"(b_bytes));
  __asm__ volatile("smlabb %0, %1, %2, %0" : "+r"(sums[1]) : "r"(x), "r"(y));
  __asm__ volatile("smlatt %0, %1, %2, %0" : "+r"(sums[3]) : "r"(x), "r"(y));
}
)";

constexpr const char* kHighProduct = R"(static inline int32_t high_product(int32_t a, int32_t b) {
  int32_t result;
  __asm__("smmulr %0, %1, %2" : "=r"(result) : "r"(a), "r"(b));
  return result;
}
)";

constexpr const char* kAddHighProduct =
    R"(static inline int32_t add_high_product(int32_t c, int32_t a, int32_t b) {
  int32_t result;
  __asm__("smmlar %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}
)";

constexpr const char* kSaturateByte = R"(static inline int32_t saturate_byte(int32_t a) {
  int32_t result;
  __asm__("ssat %0, #8, %1" : "=r"(result) : "r"(a));
  return result;
}
)";

std::optional<Code> address_of(Frame& frame, const Expr& load, const Var& lane) {
  return load ? vector_address(frame, load->buffer, load->indices[0], lane) : std::nullopt;
}

std::optional<Code> select_widening(Frame& frame, const StmtNode& store, const Var& lane,
                                    const Code& target) {
  const Expr& value = store.value;
  const Index first = store.index - lane;
  const bool is_aligned =
      frame.facts.word_aligned.contains(store.buffer) && floor_mod(first, 2) == 0;
  if (store.combine || !is_aligned || value->kind != ExprKind::Cast || value->dtype != DType::Int16)
    return {};
  const Expr& source = value->operands[0];
  if (source->kind != ExprKind::Load || source->dtype != DType::Int8) return {};
  const std::optional<Code> from = address_of(frame, source, lane);
  if (!from) return {};
  frame.library.element_type(DType::Int32);
  return frame.library.call("widen_four", kWiden, {target, *from});
}

std::optional<Code> select_products(Frame& frame, const StmtNode& store, const Var& lane,
                                    const Code& target) {
  if (store.combine != Op::Add || store.buffer->space != Space::Local ||
      !is_apply(store.value, Op::Mul))
    return {};
  Expr left = store.value->operands[0];
  int64_t offset = 0;
  if (has_literal(left, Op::Sub)) {
    offset = -left->operands[1]->value.as_int();
    left = left->operands[0];
  }
  const std::optional<Code> a = address_of(frame, widened_load(left, DType::Int8), lane);
  const std::optional<Code> b =
      address_of(frame, widened_load(store.value->operands[1], DType::Int8), lane);
  if (!a || !b || std::abs(offset) > 0x7f00) return {};
  const Code offsets{fmt::format("{:#x}u", (offset & 0xffff) * 0x10001)};
  return frame.library.call("multiply_four", kMultiplyLanes, {target, *a, offsets, *b});
}

bool has_bound(const Expr& expr, Op op, double value) {
  return is_apply(expr, op) && expr->operands[1] == literal(DType::Int32, value);
}

}  // namespace

bool write_dsp_vector(Frame& frame, const StmtNode& vector, Lines& lines) {
  const StmtNode& store = *vector.body();
  const Var& lane = vector.var;
  if (store.kind != StmtKind::Store || lane.extent() != 4) return false;
  const std::optional<Code> target = vector_address(frame, store.buffer, store.index, lane);
  if (!target) return false;
  std::optional<Code> call = select_widening(frame, store, lane, *target);
  if (!call) call = select_products(frame, store, lane, *target);
  if (call) lines.add(call->text + ';');
  return call.has_value();
}

std::optional<Code> select_dsp_scalar(Frame& frame, ExpressionWriter& writer, const Expr& expr) {
  Library& library = frame.library;
  if (library.unit() == DotUnit::None) return std::nullopt;  // A CPU with MVE has the DSP too.
  if (const auto product = match_rounded_high_product(expr)) {
    return library.call("high_product", kHighProduct,
                        {writer.value(product->left), writer.value(product->right)});
  }
  if (const auto product =
          is_apply(expr, Op::Add) ? match_rounded_high_product(expr->operands[1]) : std::nullopt) {
    return library.call("add_high_product", kAddHighProduct,
                        {writer.value(expr->operands[0]), writer.value(product->left),
                         writer.value(product->right)});
  }
  if (has_bound(expr, Op::Min, 127) && has_bound(expr->operands[0], Op::Max, -128)) {
    return library.call("saturate_byte", kSaturateByte,
                        {writer.value(expr->operands[0]->operands[0])});
  }
  return std::nullopt;
}

}  // namespace plait::codegen::c
