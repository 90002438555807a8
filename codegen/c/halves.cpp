#include "halves.h"

#include <fmt/format.h>

#include <algorithm>

#include "arm.h"
#include "plait/ir/rewrite.h"

namespace plait::codegen::c {
namespace {

constexpr const char* kIntrinsics = "#ifdef __F16C__\n#include <immintrin.h>\n#endif\n";

// The portable forms have no branches, so that a compiler can do them on vectors.
constexpr const char* kFromHalf = R"(#if defined(__F16C__)
  const float value = _cvtsh_ss(a);
#elif defined(__arm__) && defined(__ARM_FP) && (__ARM_FP & 2)
  float value;
  __asm__("vcvtb.f32.f16 %0, %1" : "=t"(value) : "t"((uint32_t)a));
#else
  const int32_t magnitude = a & 0x7fff, is_small = -(magnitude < 0x400);
  const int32_t normal = (magnitude << 13) + 0x38000000 + (-(magnitude >= 0x7c00) & 0x38000000);
  float value = (float)magnitude * (1.0f / 16777216);
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  bits = (bits & (uint32_t)is_small) | (uint32_t)(normal & ~is_small) | (uint32_t)(a & 0x8000) << 16;
  memcpy(&value, &bits, sizeof bits);
#endif
  return value;
)";

constexpr const char* kToHalf =
    R"(#if defined(__F16C__)
  return (uint16_t)_mm_extract_epi16(_mm_cvtps_ph(_mm_set_ss(a), 0), 0);
#elif defined(__arm__) && defined(__ARM_FP) && (__ARM_FP & 2)
  uint32_t bits;
  __asm__("vcvtb.f16.f32 %0, %1" : "=t"(bits) : "t"(a));
  return (uint16_t)bits;
#else
  /* Floats from 0.5 up are as far apart as the least halves, so the addition rounds. */
  const float anchored = fabsf(a) + 0.5f;
  uint32_t bits, small, magnitude, normal, is_small, is_large;
  memcpy(&bits, &a, sizeof bits);
  memcpy(&small, &anchored, sizeof small);
  magnitude = bits & 0x7fffffffu;
  normal = (magnitude + 0xfffu + (magnitude >> 13 & 1) - 0x38000000u) >> 13; /* Ties go to even. */
  is_small = 0u - ((int32_t)magnitude < 0x38800000);
  is_large = 0u - ((int32_t)magnitude >= 0x47800000);
  normal = (normal & ~is_small) | ((small - 0x3f000000u) & is_small);
  normal = (normal & ~is_large) | (0x7c00u & is_large) | ((0u - ((int32_t)magnitude > 0x7f800000)) & 0x200u);
  return (uint16_t)(normal | (bits >> 16 & 0x8000u));
#endif
)";

// An inexact result is odd. That keeps it off the ties of a half, so rounding twice does no harm.
constexpr const char* kToOddSingle = R"(  float value = (float)a;
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  if (fabs(value) > fabs(a)) bits = (bits - 1) | 1;
  if (fabs(value) < fabs(a)) bits |= 1;
  memcpy(&value, &bits, sizeof bits);
  return value;
)";

constexpr const char* kFromBfloat = R"(  const uint32_t bits = (uint32_t)a << 16;
  float value;
  memcpy(&value, &bits, sizeof bits);
  return value;
)";

constexpr const char* kToBfloat = R"(  uint32_t bits;
  memcpy(&bits, &a, sizeof bits);
  bits = (bits & 0x7fffffffu) > 0x7f800000u ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1);
  return (uint16_t)(bits >> 16);
)";

constexpr const char* kWidenHalves =
    R"(static inline void widen_halves(void *to, const void *from, int count) {
  float32_data *floats = to;
  const float16_data *halves = from;
  int i = 0;
#if defined(__F16C__) && defined(__AVX512F__)
  for (; i + 16 <= count; i += 16)
    _mm512_storeu_ps(floats + i, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(halves + i))));
#endif
#if defined(__F16C__)
  for (; i + 8 <= count; i += 8)
    _mm256_storeu_ps(floats + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(halves + i))));
#endif
  for (; i < count; ++i) floats[i] = f32_from_f16(halves[i]);
}
)";

constexpr const char* kNarrowFloats =
    R"(static inline void narrow_floats(void *to, const void *from, int count) {
  float16_data *halves = to;
  const float32_data *floats = from;
  int i = 0;
#if defined(__F16C__) && defined(__AVX512F__)
  for (; i + 16 <= count; i += 16)
    _mm256_storeu_si256((void *)(halves + i), _mm512_maskz_cvtps_ph(0xffff, _mm512_loadu_ps(floats + i), 0));
#endif
#if defined(__F16C__)
  for (; i + 8 <= count; i += 8)
    _mm_storeu_si128((void *)(halves + i), _mm256_cvtps_ph(_mm256_loadu_ps(floats + i), 0));
#endif
  for (; i < count; ++i) halves[i] = f16_from_f32(floats[i]);
}
)";

constexpr int64_t kMinLanes = 8;

bool is_conversion(const Expr& node) {
  if (node->kind != ExprKind::Cast) return false;
  const auto [narrow, wide] = std::minmax(node->dtype, node->operands[0]->dtype);
  return narrow == DType::Float16 && wide == DType::Float32;
}

bool is_run(const Index& offset, const Var& lane) {
  return offset.stride(lane) == 1 && !offset.is_checked();
}
bool is_run(const Expr& node, const Var& lane) {
  return node->buffer && is_run(node->indices[0], lane);
}

bool is_whole_store(const Stmt& vector) {
  return vector->loop == LoopKind::Vector && vector->begin == 0 &&
         vector->end == vector->var.extent() && vector->var.extent() >= kMinLanes &&
         vector->body()->kind == StmtKind::Store;
}

bool only_converts(const Stmt& store, const Var& lane) {
  return !store->combine && is_run(store->index, lane) && is_conversion(store->value) &&
         is_run(store->value->operands[0], lane);
}

}  // namespace

Code cast_half(Library& library, DType to, DType from, const Code& operand) {
  constexpr DType kSingle = DType::Float32;
  if (to == DType::Float16 || from == DType::Float16) library.need(kIntrinsics);
  if (to == kSingle) {
    return from == DType::Float16 ? library.call("f32_from_f16", to, from, kFromHalf, {operand})
                                  : library.call("f32_from_b16", to, from, kFromBfloat, {operand});
  }
  if (from == kSingle) {
    return to == DType::Float16 ? library.call("f16_from_f32", to, from, kToHalf, {operand})
                                : library.call("b16_from_f32", to, from, kToBfloat, {operand});
  }
  // Float32 holds every Float16, and every integer that does not overflow one.
  const Code single = from == DType::Float64 && to == DType::Float16
                          ? library.call("odd_f32_from_f64", kSingle, from, kToOddSingle, {operand})
                          : library.cast(kSingle, from, operand);
  return library.cast(to, kSingle, single);
}

Stmt with_conversions_apart(const Stmt& vector) {
  const Var& lane = vector->var;
  const Stmt& whole = vector->body();
  if (!is_whole_store(vector) || only_converts(whole, lane)) return nullptr;
  if (std::ranges::none_of(find_all(whole->value, ExprKind::Cast), is_conversion) ||
      !find_all(whole->value, ExprKind::If).empty())
    return nullptr;
  std::vector<Buffer> locals;
  std::vector<Stmt> loops;
  const auto kept = [&](const Expr& value) {
    locals.push_back(make_buffer(is_half(value->dtype) ? "halves" : "floats", value->dtype,
                                 lane.extent(), Space::Local));
    loops.push_back(loop(lane, LoopKind::Vector, store(locals.back(), lane, value)));
    return load(locals.back(), lane);
  };
  Expr value = rewrite(whole->value, [&](const Expr& node) {
    if (!is_conversion(node) || !depends_on(node, lane)) return node;
    const Expr& operand = node->operands[0];
    return kept(is_run(operand, lane) ? node : cast(node->dtype, kept(operand)));
  });
  if (loops.empty()) return nullptr;
  // A last conversion can go straight to its place.
  if (value->buffer == locals.back() && !whole->combine && is_run(whole->index, lane)) {
    value = loops.back()->body()->value;
    loops.pop_back();
    locals.pop_back();
  }
  loops.push_back(
      loop(lane, LoopKind::Vector, store(whole->buffer, whole->index, value, whole->combine)));
  Stmt result = block(loops);
  for (const Buffer& local : locals) result = allocate(local, result);
  return result;
}

bool write_conversion(Frame& frame, const Stmt& vector, Lines& lines) {
  const Var& lane = vector->var;
  if (!is_whole_store(vector) || !only_converts(vector->body(), lane)) return false;
  const StmtNode& store = *vector->body();
  const Expr& source = store.value->operands[0];
  const std::optional<Code> to = vector_address(frame, store.buffer, store.index, lane);
  const std::optional<Code> from = vector_address(frame, source->buffer, source->indices[0], lane);
  if (!to || !from) return false;
  Library& library = frame.library;
  for (const DType type : {DType::Float16, DType::Float32}) library.element_type(type);
  library.cast(store.value->dtype, source->dtype, {});
  const bool widens = is_half(source->dtype);
  const Code call =
      library.call(widens ? "widen_halves" : "narrow_floats", widens ? kWidenHalves : kNarrowFloats,
                   {*to, *from, integer_literal(lane.extent())});
  lines.add(call.text + ';');
  return true;
}

}  // namespace plait::codegen::c
