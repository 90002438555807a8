// The DSP extension holds four bytes, or two halfwords, in a general register.
#include <fmt/format.h>

#include <array>
#include <set>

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

// One factor of four products, which are summed apart.
struct Lanes {
  Code address;
  bool are_halfwords = false;
  int64_t offset = 0;  // Added to bytes as they are widened.

  const char* kind() const {
    if (are_halfwords) return "halfwords";
    return offset == 0 ? "bytes" : "shifted";
  }

  // Two words of halfwords hold lanes 0 and 1, then 2 and 3. Bytes widen to 0 and 2, then 1 and 3.
  int word_of(int lane) const { return are_halfwords ? lane / 2 : lane % 2; }
  char half_of(int lane) const { return "bt"[are_halfwords ? lane % 2 : lane / 2]; }

  std::string fetch(char name, int word) const {
    if (are_halfwords)
      return fmt::format("  memcpy(&{0}{1}, (const char *){0} + {2}, 4);\n", name, word, 4 * word);
    const std::string bytes = word == 0 ? fmt::format("  memcpy(&{0}1, {0}, 4);\n", name) : "";
    const char* rotation = word == 0 ? "" : ", ror #8";
    if (offset == 0) {
      return bytes +
             fmt::format(
                 "  __asm__ volatile(\"sxtb16 %0, %1{2}\" : \"=r\"({0}{1}) : \"r\"({0}1));\n", name,
                 word, rotation);
    }
    return bytes + fmt::format(
                       "  __asm__ volatile(\"sxtab16 %0, %1, %2{2}\" : \"=r\"({0}{1}) : "
                       "\"r\"(offsets), \"r\"({0}1));\n",
                       name, word, rotation);
  }
};

// Each word is fetched just before its first use, which keeps few registers busy.
std::string lane_products(const std::string& name, const Lanes& a, const Lanes& b) {
  std::string text = fmt::format(
      "/* sums[i] += {} * b[i]{} */\n__attribute__((always_inline))\n"
      "static inline void {}(int32_t *sums, const void *a, const void *b{}) {{\n  int32_t a0, a1, "
      "b0, b1;\n",
      a.offset == 0 ? "a[i]" : "(a[i] + offset)",
      a.offset == 0 ? "" : ", given the offset in both halves of a word.", name,
      a.offset == 0 ? "" : ", uint32_t offsets");
  std::set<std::pair<char, int>> fetched;
  for (const int lane : a.are_halfwords ? std::array{0, 1, 2, 3} : std::array{0, 2, 1, 3}) {
    if (fetched.emplace('a', a.word_of(lane)).second) text += a.fetch('a', a.word_of(lane));
    if (fetched.emplace('b', b.word_of(lane)).second) text += b.fetch('b', b.word_of(lane));
    text += fmt::format(
        "  __asm__ volatile(\"smla{}{} %0, %1, %2, %0\" : \"+r\"(sums[{}]) : \"r\"(a{}), "
        "\"r\"(b{}));\n",
        a.half_of(lane), b.half_of(lane), lane, a.word_of(lane), b.word_of(lane));
  }
  return text + "}\n";
}

// A function of int32s that is one instruction. In `operands`, %0 is the result.
Code instruction(Library& library, const std::string& name, const std::string& assembly,
                 std::initializer_list<Code> arguments) {
  std::vector<std::string> parameters, inputs;
  for (const char letter : std::string_view("abc", arguments.size())) {
    parameters.push_back(fmt::format("int32_t {}", letter));
    inputs.push_back(fmt::format("\"r\"({})", letter));
  }
  const std::string definition = fmt::format(
      "static inline int32_t {}({}) {{\n  int32_t result;\n  __asm__(\"{}\" : \"=r\"(result) : "
      "{});\n  return result;\n}}\n",
      name, fmt::join(parameters, ", "), assembly, fmt::join(inputs, ", "));
  return library.call(name, definition.c_str(), arguments);
}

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

std::optional<Lanes> match_lanes(Frame& frame, Expr factor, const Var& lane) {
  if (const auto halfwords = address_of(frame, widened_load(factor, DType::Int16), lane))
    return Lanes{*halfwords, true};
  int64_t offset = 0;
  if (has_literal(factor, Op::Sub)) {
    offset = -factor->operands[1]->value.as_int();
    factor = Expr(factor->operands[0]);
  }
  const std::optional<Code> bytes = address_of(frame, widened_load(factor, DType::Int8), lane);
  return bytes && std::abs(offset) <= 0x7f00 ? std::optional(Lanes{*bytes, false, offset})
                                             : std::nullopt;
}

std::optional<Code> select_products(Frame& frame, const StmtNode& store, const Var& lane,
                                    const Code& target) {
  if (store.combine != Op::Add || store.buffer->space != Space::Local ||
      !is_apply(store.value, Op::Mul))
    return {};
  const std::optional<Lanes> a = match_lanes(frame, store.value->operands[0], lane);
  const std::optional<Lanes> b = match_lanes(frame, store.value->operands[1], lane);
  if (!a || !b || b->offset != 0) return {};
  const std::string name = fmt::format("multiply_{}_by_{}", a->kind(), b->kind());
  const std::string definition = lane_products(name, *a, *b);
  if (a->offset == 0)
    return frame.library.call(name, definition.c_str(), {target, a->address, b->address});
  const Code offsets{fmt::format("{:#x}u", (a->offset & 0xffff) * 0x10001)};
  return frame.library.call(name, definition.c_str(), {target, a->address, b->address, offsets});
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

  const bool adds = is_apply(expr, Op::Add);
  for (size_t side = adds ? 2 : 1; side-- > 0;) {
    const std::optional<HighProduct> product =
        match_rounded_high_product(adds ? expr->operands[side] : expr);
    if (!product) continue;
    const char* rounding = product->addend == 0 ? "" : "r";
    const std::string name = product->addend == 0 ? "floored_high_product" : "high_product";
    const Code left = writer.value(product->left);
    const Code right = writer.value(product->right);
    if (!adds)
      return instruction(library, name, fmt::format("smmul{} %0, %1, %2", rounding), {left, right});
    return instruction(library, "add_" + name, fmt::format("smmla{} %0, %1, %2, %3", rounding),
                       {left, right, writer.value(expr->operands[1 - side])});
  }
  if (const std::optional<Saturation> clamp = match_saturation(expr)) {
    return instruction(library,
                       fmt::format("saturate_{}{}", clamp->is_signed ? 'i' : 'u', clamp->bits),
                       fmt::format("{}sat %0, #{}, %1", clamp->is_signed ? 's' : 'u', clamp->bits),
                       {writer.value(clamp->value)});
  }
  return std::nullopt;
}

}  // namespace plait::codegen::c
