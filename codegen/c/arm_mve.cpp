// Integer vectors on MVE: arithmetic on four int32, and moves of up to sixteen bytes.
#include <fmt/format.h>

#include <map>

#include "arm.h"
#include "plait/ir/rewrite.h"

namespace plait::codegen::c {
namespace {

constexpr int64_t kVectorBits = 128;

// As short as a minimum and a maximum, and needs no register for their bounds.
constexpr const char* kSaturateLowBytes =
    R"(static inline int32x4_t saturate_low_bytes(int32x4_t a) {
  __asm__("vqmovnb.s32 %q0, %q0" : "+w"(a));
  __asm__("vqmovnb.s16 %q0, %q0" : "+w"(a));
  return a;
}
)";

// Compilers turn known fills into calls of memset, which small C libraries do a byte at a time.
constexpr const char* kRepeatByte = R"(static inline int8x16_t repeat_byte(int8_t a) {
  int8x16_t result = vdupq_n_s8(a);
  __asm__("" : "+w"(result));
  return result;
}
)";

const char* intrinsic_for(Op op) {
  switch (op) {
    case Op::Neg: return "vnegq_s32";
    case Op::Abs: return "vabsq_s32";
    case Op::Add: return "vaddq_s32";
    case Op::Sub: return "vsubq_s32";
    case Op::Mul: return "vmulq_s32";
    case Op::Min: return "vminq_s32";
    case Op::Max: return "vmaxq_s32";
    case Op::And: return "vandq_s32";
    case Op::Or: return "vorrq_s32";
    case Op::Xor: return "veorq_s32";
    default: return nullptr;
  }
}

// The letter for its size, in the names of the loads that widen and the stores that narrow.
const char* size_letter(DType type) {
  if (type == DType::Int8 || type == DType::UInt8) return "b";
  if (type == DType::Int16) return "h";
  return type == DType::Int32 ? "w" : nullptr;
}

bool is_clamped_to_byte(const Expr& expr) {
  const auto is_bound = [](const Expr& node, Op op) {
    return has_literal(node, op) &&
           cast(DType::Int32, cast(DType::Int8, node->operands[1])) == node->operands[1];
  };
  return is_bound(expr, Op::Min) && is_bound(expr->operands[0], Op::Max);
}

// What `expr` clamps to the whole range of an int8, or null.
Expr saturated_to_byte(const Expr& expr) {
  const std::optional<Saturation> clamp = match_saturation(expr);
  return clamp && clamp->is_signed && clamp->bits == 8 ? clamp->value : Expr();
}

// Names each node as an int32x4_t. An empty name means that it has no instruction.
class WordVectors {
 public:
  WordVectors(Frame& frame, const Var& lane) : frame_(frame), lane_(lane) {}

  std::string value(const Expr& expr) {
    if (const auto found = names_.find(expr->digest); found != names_.end()) return found->second;
    const std::string code = expr->dtype == DType::Int32 ? compute(expr) : "";
    if (code.empty()) return names_[expr->digest] = "";
    const std::string name = fmt::format("q{}", names_.size());
    lines_.add(fmt::format("const int32x4_t {} = {};", name, code));
    return names_[expr->digest] = name;
  }

  Lines& lines() { return lines_; }

 private:
  std::string call(std::string_view intrinsic, const std::vector<Expr>& operands) {
    std::vector<std::string> names;
    for (const Expr& operand : operands) {
      names.push_back(value(operand));
      if (names.back().empty()) return "";
    }
    return fmt::format("{}({})", intrinsic, fmt::join(names, ", "));
  }

  std::string load(const Expr& element) {
    const char* letter = size_letter(element->dtype);
    const std::optional<Code> address =
        vector_address(frame_, element->buffer, element->indices[0], lane_);
    if (address && element->dtype == DType::UInt8)
      return fmt::format("vreinterpretq_s32_u32(vldrbq_u32({}))", address->text);
    if (letter != nullptr && address) return fmt::format("vldr{}q_s32({})", letter, address->text);
    if (element->buffer->space != Space::Local) return "";
    // Sums of products are in general registers, which move over two at a time.
    std::vector<std::string> lanes;
    for (int64_t lane = 0; lane < lane_.extent(); ++lane) {
      const Expr one = substitute(element, {{lane_, lane}});
      lanes.push_back(ExpressionWriter(frame_, {.value = one}, lines_).value(one).text);
    }
    return fmt::format("{{{}}}", fmt::join(lanes, ", "));
  }

  std::string widen(const Expr& narrow) {
    if (narrow->kind == ExprKind::Load) return load(narrow);
    // A fused layer's result, which was never stored.
    const bool is_exact = narrow->kind == ExprKind::Cast && narrow->dtype == DType::Int8 &&
                          is_clamped_to_byte(narrow->operands[0]);
    return is_exact ? value(narrow->operands[0]) : "";
  }

  // VSHL goes right for a negative count.
  std::string shift(const Expr& expr) {
    const Expr& count = expr->operands[1];
    if (!frame_.facts.is_shift_count(count)) return "";
    if (expr->op == Op::ShiftLeft) return call("vshlq_s32", expr->operands);
    if (count->kind != ExprKind::Literal || count->value.as_int() == 0)
      return call("vshlq_s32", {expr->operands[0], -count});
    const std::string operand = value(expr->operands[0]);
    return operand.empty() ? ""
                           : fmt::format("vshrq_n_s32({}, {})", operand, count->value.as_int());
  }

  std::string compute(const Expr& expr) {
    if (!depends_on(expr, lane_)) {
      return fmt::format("vdupq_n_s32({})",
                         ExpressionWriter(frame_, {.value = expr}, lines_).value(expr).text);
    }
    if (const auto product = match_rounded_high_product(expr))
      return call(product->addend == 0 ? "vmulhq_s32" : "vrmulhq_s32",
                  {product->left, product->right});
    if (expr->kind == ExprKind::Load) return load(expr);
    if (expr->kind == ExprKind::Cast) return widen(expr->operands[0]);
    if (is_apply(expr, Op::ShiftLeft) || is_apply(expr, Op::ShiftRight)) return shift(expr);
    const char* intrinsic = expr->kind == ExprKind::Apply ? intrinsic_for(expr->op) : nullptr;
    return intrinsic != nullptr ? call(intrinsic, expr->operands) : "";
  }

  Frame& frame_;
  const Var& lane_;
  Lines lines_;
  std::map<Digest, std::string> names_;
};

bool write_words(Frame& frame, const StmtNode& store, const Var& lane, const Code& target,
                 Lines& lines) {
  Expr value = store.value;
  if (store.combine) value = apply(*store.combine, load(store.buffer, store.index), value);
  const char* letter = size_letter(value->dtype);
  if (letter == nullptr) return false;
  if (value->dtype != DType::Int32)
    value = value->kind == ExprKind::Cast && is_integer(value->operands[0]->dtype)
                ? value->operands[0]
                : cast(DType::Int32, value);
  const Expr unclamped = store.buffer->dtype == DType::Int8 ? saturated_to_byte(value) : Expr();
  WordVectors vectors(frame, lane);
  Code result{vectors.value(unclamped ? unclamped : value)};
  if (result.text.empty()) return false;
  if (unclamped) result = frame.library.call("saturate_low_bytes", kSaturateLowBytes, {result});
  const Code to = store.buffer->dtype == DType::UInt8 ? converted("int8_t *", target) : target;
  vectors.lines().add(fmt::format("vstr{}q_s32({}, {});", letter, to.text, result.text));
  lines.add("{");
  lines.indent(vectors.lines());
  lines.add("}");
  return true;
}

// The first `count` of the bytes that `value` loads, and then zeros.
std::string load_bytes(Frame& frame, const Expr& value, const Var& lane, int64_t count,
                       int64_t bits) {
  if (value->kind == ExprKind::If) {
    const Index last = value->indices[0] + lane;
    const bool pads_end = value->indices.size() == 1 && last.is_constant() && bits == 8 &&
                          value->operands[1] == literal(DType::Int8, 0);
    return pads_end ? load_bytes(frame, value->operands[0], lane, last.constant() + 1, bits) : "";
  }
  if (value->kind != ExprKind::Load) return "";
  const std::optional<Code> source = vector_address(frame, value->buffer, value->indices[0], lane);
  if (!source) return "";
  return count * bits == kVectorBits
             ? fmt::format("vldrbq_s{}({})", bits, source->text)
             : fmt::format("vldrbq_z_s8({}, vctp8q({}))", source->text, count);
}

// A load or a store of bytes fills a vector with 4, 8 or 16 lanes. Other counts need a predicate.
bool write_bytes(Frame& frame, const StmtNode& store, const Var& lane, const Code& target,
                 Lines& lines) {
  const Expr& value = store.value;
  const int64_t count = lane.extent();
  if (store.combine || value->dtype != DType::Int8 || count > 16) return false;
  const bool is_whole = count == 4 || count == 8 || count == 16;
  const int64_t bits = is_whole ? kVectorBits / count : 8;
  std::string bytes = load_bytes(frame, value, lane, count, bits);
  if (value->kind == ExprKind::Literal) {
    const Code byte{std::to_string(value->value.as_int())};
    bytes = bits == 8 ? frame.library.call("repeat_byte", kRepeatByte, {byte}).text
                      : fmt::format("vdupq_n_s{}({})", bits, byte.text);
  }
  if (bytes.empty()) return false;
  lines.add(is_whole ? fmt::format("vstrbq_s{}({}, {});", bits, target.text, bytes)
                     : fmt::format("vstrbq_p_s8({}, {}, vctp8q({}));", target.text, bytes, count));
  return true;
}

// Up to eight halfwords that are copied or filled.
bool write_halfwords(Frame& frame, const StmtNode& store, const Var& lane, const Code& target,
                     Lines& lines) {
  const Expr& value = store.value;
  if (store.combine || value->dtype != DType::Int16 || lane.extent() > 8 || lane.extent() == 4)
    return false;
  const std::string mask = fmt::format("vctp16q({})", lane.extent());
  const bool is_whole = lane.extent() == 8;
  std::string vector;
  if (value->kind == ExprKind::Literal)
    vector = fmt::format("vdupq_n_s16({})", value->value.as_int());
  if (const auto source = value->buffer
                              ? vector_address(frame, value->buffer, value->indices[0], lane)
                              : std::nullopt) {
    vector = is_whole ? fmt::format("vldrhq_s16({})", source->text)
                      : fmt::format("vldrhq_z_s16({}, {})", source->text, mask);
  }
  if (vector.empty()) return false;
  lines.add(is_whole ? fmt::format("vstrhq_s16({}, {});", target.text, vector)
                     : fmt::format("vstrhq_p_s16({}, {}, {});", target.text, vector, mask));
  return true;
}

// A vector whose first lanes are masked off, as a shorter one. Null for any other guard.
Stmt without_head(const StmtNode& vector) {
  const Var& lane = vector.var;
  const Conditions& conditions = vector.body()->conditions;
  const Index start = lane - conditions.front();
  if (conditions.size() > 1 || !start.is_constant()) return nullptr;
  const Var shorter(lane.name(), lane.extent() - start.constant());
  if (shorter.extent() == 1) return nullptr;
  return loop(shorter, LoopKind::Vector, substitute(vector.body(), {{lane, shorter + start}}));
}

}  // namespace

bool write_mve_vector(Frame& frame, const StmtNode& vector, Lines& lines) {
  const StmtNode& store = *vector.body();
  const Var& lane = vector.var;
  if (store.kind == StmtKind::Guard) {
    const Stmt shorter = without_head(vector);
    return shorter && write_mve_vector(frame, *shorter, lines);
  }
  if (store.kind != StmtKind::Store) return false;
  const std::optional<Code> target = vector_address(frame, store.buffer, store.index, lane);
  if (!target) return false;
  return write_bytes(frame, store, lane, *target, lines) ||
         write_halfwords(frame, store, lane, *target, lines) ||
         (lane.extent() == 4 && write_words(frame, store, lane, *target, lines));
}

}  // namespace plait::codegen::c
