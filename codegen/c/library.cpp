// Integer operations are all functions. C leaves many of them undefined, and compilers warn of a
// comparison that they can decide, which a model is free to hold.
#include "library.h"

#include <fmt/format.h>

#include <cmath>
#include "halves.h"
#include "plait/ir/error.h"

namespace plait::codegen::c {
namespace {

int bit_width(DType type) { return 8 * byte_size(type); }

std::string short_name(DType type) {
  if (type == DType::Bool) return "bool";
  return fmt::format("{}{}", name_of(type)[0], bit_width(type));
}

std::string helper_name(std::string_view operation, DType type) {
  return fmt::format("{}_{}", operation, short_name(type));
}

Code call_of(std::string_view function, std::initializer_list<Code> arguments) {
  std::vector<std::string_view> texts;
  for (const Code& argument : arguments) texts.emplace_back(argument.text);
  return {fmt::format("{}({})", function, fmt::join(texts, ", "))};
}

std::string libm_name(Op op, DType type) {
  std::string name(name_of(op));
  if (op == Op::Abs) name = "fabs";
  if (op == Op::Rem) name = "fmod";
  if (op == Op::Round) name = "rint";
  return type == DType::Float32 ? name + 'f' : name;
}

// T is the operands' type, U an unsigned type that is no narrower than int, and N the width of T.
std::string_view integer_formula(Op op, DType type) {
  const bool has_sign = is_signed(type);
  switch (op) {
    case Op::Neg: return "({T})(0 - ({U})a)";
    case Op::Abs: return has_sign ? "a < 0 ? ({T})(0 - ({U})a) : a" : "a";
    case Op::Not: return "({T})~a";
    case Op::Add: return "({T})(({U})a + ({U})b)";
    case Op::Sub: return "({T})(({U})a - ({U})b)";
    case Op::Mul: return "({T})(({U})a * ({U})b)";
    case Op::Div:
      return has_sign ? "({T})(b == 0 ? 0 : b == -1 ? ({T})(0 - ({U})a) : a / b)"
                      : "({T})(b == 0 ? 0 : a / b)";
    case Op::Rem:
      return has_sign ? "({T})(b == 0 || b == -1 ? 0 : a % b)" : "({T})(b == 0 ? 0 : a % b)";
    case Op::Min: return "a < b ? a : b";
    case Op::Max: return "a > b ? a : b";
    case Op::And: return "a & b";
    case Op::Or: return "a | b";
    case Op::Xor: return "a ^ b";
    case Op::ShiftLeft: return "({T})(({U})b < {N} ? ({U})a << b : 0)";
    case Op::ShiftRight:
      return has_sign ? "({T})(a >> (({U})b < {N} ? b : {N} - 1))" : "({T})(b < {N} ? a >> b : 0)";
    case Op::Equal: return "a == b";
    case Op::Less: return "a < b";
    case Op::LessEqual: return "a <= b";
    default: throw InternalError("not an operation on integers");
  }
}

std::string returning(std::string_view value) { return fmt::format("  return {};\n", value); }

std::string integer_body(Op op, DType type) {
  return returning(fmt::format(fmt::runtime(integer_formula(op, type)),
                               fmt::arg("T", type_name(type)),
                               fmt::arg("U", byte_size(type) == 8 ? "uint64_t" : "uint32_t"),
                               fmt::arg("N", bit_width(type))));
}

// Helium's "less" is also true of NaN, and clang 19 overlooks that when it vectorizes a comparison
// with zero or with one scalar. It even builds `a != a` from one. So there the bits decide.
bool compares_nan_wrongly(DotUnit unit, DType type) {
  return unit == DotUnit::Mve && type == DType::Float32;
}

std::string is_nan(char name, DotUnit unit, DType type) {
  if (!compares_nan_wrongly(unit, type)) return fmt::format("{0} != {0}", name);
  return fmt::format("is_nan({})", name);
}

std::string saturating_body(DType to, DType from, DotUnit unit) {
  const std::string limits = fmt::format("{}INT{}", is_signed(to) ? "" : "U", bit_width(to));
  const std::string power =
      literal_of(Scalar::from_float(from, std::ldexp(1, bit_width(to) - is_signed(to)))).text;
  const std::string low = is_signed(to) ? fmt::format("{} ? 0 : a <= -{} ? {}_MIN",
                                                      is_nan('a', unit, from), power, limits)
                                        : "!(a > 0) ? 0";
  return returning(fmt::format("{} : a >= {} ? {}_MAX : ({})a", low, power, limits, type_name(to)));
}

std::string bits_body(DType type) {
  return fmt::format(R"(  int{0}_t bits;
  memcpy(&bits, &a, sizeof bits);
  return (bits & INT{0}_MAX) > {1} ? INT{0}_MAX : bits;
)",
                     bit_width(type), type == DType::Float32 ? "0x7f800000" : "0x7ff0000000000000");
}

constexpr const char* kChecked =
    R"(static inline int64_t checked(int64_t index, int64_t bound, int *failed) {
  if (index >= 0 && index < bound) return index;
  *failed = 1;
  return 0;
}
)";

}  // namespace

std::string Library::element_type(DType type) {
  element_types_.insert(type);
  return fmt::format("{}_data", name_of(type));
}

Code Library::call(const std::string& name, DType result, DType operand, const std::string& body,
                   std::initializer_list<Code> arguments) {
  if (!functions_.contains(name)) {
    std::vector<std::string> parameters;
    for (size_t i = 0; i < arguments.size(); ++i) {
      parameters.push_back(fmt::format("{} {}", type_name(operand), "abc"[i]));
    }
    functions_[name] = fmt::format("static inline {} {}({}) {{\n{}}}\n", type_name(result), name,
                                   fmt::join(parameters, ", "), body);
  }
  return call_of(name, arguments);
}

Code Library::call(const std::string& name, const char* definition,
                   std::initializer_list<Code> arguments) {
  functions_.try_emplace(name, definition);
  return call_of(name, arguments);
}

Code Library::apply(Op op, DType type, const Code& operand) {
  if (type == DType::Bool) return {'!' + operand.at(Precedence::Primary), Precedence::Unary};
  if (!is_float(type)) {
    return call(helper_name(name_of(op), type), type, type, integer_body(op, type), {operand});
  }
  if (op == Op::Neg) return {'-' + operand.at(Precedence::Primary), Precedence::Unary};
  if (op == Op::Bits) {
    return call(helper_name(name_of(op), type), result_type(op, type), type, bits_body(type),
                {operand});
  }
  return call_of(libm_name(op, type), {operand});
}

Code Library::apply(Op op, DType type, const Code& left, const Code& right) {
  const auto helper = [&](const std::string& body) {
    return call(helper_name(name_of(op), type), result_type(op, type), type, body, {left, right});
  };
  if (!is_float(type)) return helper(integer_body(op, type));
  const bool tests_both = compares_nan_wrongly(unit(), type);
  switch (op) {
    case Op::Add: return infix(left, "+", Precedence::Sum, right);
    case Op::Sub: return infix(left, "-", Precedence::Sum, right);
    case Op::Mul: return infix(left, "*", Precedence::Product, right);
    case Op::Div: return infix(left, "/", Precedence::Product, right);
    case Op::Less:
    case Op::LessEqual: {
      const char* sign = op == Op::Less ? "<" : "<=";
      if (!tests_both) return infix(left, sign, Precedence::Comparison, right);
      return helper(returning(fmt::format("(a {} b) & !({}) & !({})", sign,
                                          is_nan('a', unit(), type), is_nan('b', unit(), type))));
    }
    case Op::Equal:
      // isnan compares a value with itself.
      return helper(returning(
          tests_both ? fmt::format("(a == b) & !({})", is_nan('a', unit(), type)) : "a == b"));
    case Op::Min:
    case Op::Max:
      return helper(fmt::format("  const {} chosen = a {} b ? a : b;\n", type_name(type),
                                op == Op::Min ? '<' : '>') +
                    returning(is_nan('a', unit(), type) + " ? a : " +
                              (tests_both ? is_nan('b', unit(), type) + " ? b : " : "") +
                              "chosen"));
    default: return call_of(libm_name(op, type), {left, right});
  }
}

Code Library::cast(DType to, DType from, const Code& operand) {
  if (to == from) return operand;
  const auto helper = [&](const std::string& body) {
    return call(helper_name(short_name(to) + "_from", from), to, from, body, {operand});
  };
  if (is_half(from) || is_half(to)) return cast_half(*this, to, from, operand);
  if (to == DType::Bool) return helper(returning("a != 0"));
  if (is_float(from) && !is_float(to)) return helper(saturating_body(to, from, unit()));
  return converted(type_name(to), operand);
}

Code Library::multiply_add(DType type, const Code& left, const Code& right, const Code& addend) {
  // Clang leaves C's own macro undefined.
  const char* fused =
      type == DType::Float32
          ? "#if defined(__clang__) && defined(__arm__)\n"
            "#pragma STDC FP_CONTRACT ON /* It would not do fmaf on Helium's vectors. */\n"
            "  return a * b + c;\n"
            "#elif defined(__FP_FAST_FMAF)\n"
            "  return __builtin_fmaf(a, b, c);\n"
            "#elif defined(FP_FAST_FMAF) || defined(__FMA__) || defined(__aarch64__)\n"
            "  return fmaf(a, b, c);\n"
          : "#if defined(FP_FAST_FMA) || defined(__FMA__) || defined(__aarch64__)\n"
            "  return fma(a, b, c);\n";
  return call(helper_name("mul_add", type), type, type,
              fmt::format("{}#else\n  return a * b + c;\n#endif\n", fused), {left, right, addend});
}

Code Library::floor_div(DType type, const Code& index, int64_t divisor) {
  return call(helper_name("floor_div", type), type, type, returning("a / b - (a % b < 0)"),
              {index, integer_literal(divisor)});
}

Code Library::floor_mod(DType type, const Code& index, int64_t divisor) {
  return call(helper_name("floor_mod", type), type, type, returning("a % b + (a % b < 0 ? b : 0)"),
              {index, integer_literal(divisor)});
}

Code Library::wrap(DType type, const Code& index, int64_t divisor) {
  return call(helper_name("wrap", type), type, type, returning("a < b ? a : a - b"),
              {index, integer_literal(divisor)});
}

Code Library::checked(const Code& value, const Code& bound) {
  return call("checked", kChecked, {value, bound, {"&failed"}});
}

std::string Library::definitions() const {
  std::string text;
  for (const std::string& lines : preamble_) text += lines;
  for (const DType type : element_types_) {
    text += fmt::format("typedef {} MAY_ALIAS {}_data;\n", type_name(type), name_of(type));
  }
  for (const auto& [name, definition] : functions_) text += '\n' + definition;
  return text;
}

}  // namespace plait::codegen::c
