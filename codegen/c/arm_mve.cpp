// Integer vectors on MVE: arithmetic on four int32, and moves of sixteen bytes.
#include <fmt/format.h>

#include <map>

#include "arm.h"

namespace plait::codegen::c {
namespace {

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
  if (type == DType::Int8) return "b";
  if (type == DType::Int16) return "h";
  return type == DType::Int32 ? "w" : nullptr;
}

bool is_clamped_to_byte(const Expr& expr) {
  const auto is_bound = [](const Expr& node, Op op) {
    return is_apply(node, op) && node->operands[1]->kind == ExprKind::Literal &&
           cast(DType::Int32, cast(DType::Int8, node->operands[1])) == node->operands[1];
  };
  return is_bound(expr, Op::Min) && is_bound(expr->operands[0], Op::Max);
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
    return letter != nullptr && address ? fmt::format("vldr{}q_s32({})", letter, address->text)
                                        : "";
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
      return call("vrmulhq_s32", {product->first, product->second});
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
    value = value->kind == ExprKind::Cast ? value->operands[0] : cast(DType::Int32, value);
  WordVectors vectors(frame, lane);
  const std::string result = vectors.value(value);
  if (result.empty()) return false;
  vectors.lines().add(fmt::format("vstr{}q_s32({}, {});", letter, target.text, result));
  lines.add("{");
  lines.indent(vectors.lines());
  lines.add("}");
  return true;
}

bool write_bytes(Frame& frame, const StmtNode& store, const Var& lane, const Code& target,
                 Lines& lines) {
  const Expr& value = store.value;
  if (store.combine || value->dtype != DType::Int8) return false;
  std::string bytes;
  if (value->kind == ExprKind::Literal) {
    bytes = fmt::format("vdupq_n_s8({})", value->value.as_int());
  } else if (value->kind == ExprKind::Load) {
    const std::optional<Code> source =
        vector_address(frame, value->buffer, value->indices[0], lane);
    if (source) bytes = fmt::format("vldrbq_s8({})", source->text);
  }
  if (!bytes.empty()) lines.add(fmt::format("vstrbq_s8({}, {});", target.text, bytes));
  return !bytes.empty();
}

}  // namespace

bool write_mve_vector(Frame& frame, const StmtNode& vector, Lines& lines) {
  const StmtNode& store = *vector.body();
  const Var& lane = vector.var;
  if (store.kind != StmtKind::Store) return false;
  const std::optional<Code> target = vector_address(frame, store.buffer, store.index, lane);
  if (!target) return false;
  if (lane.extent() == 4) return write_words(frame, store, lane, *target, lines);
  return lane.extent() == 16 && write_bytes(frame, store, lane, *target, lines);
}

}  // namespace plait::codegen::c
