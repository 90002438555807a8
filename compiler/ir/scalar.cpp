#include "plait/ir/scalar.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "plait/ir/error.h"

namespace plait {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

int bit_width(DType type) { return 8 * byte_size(type); }

uint64_t largest(DType type) { return ~uint64_t{0} >> (64 - bit_width(type) + is_signed(type)); }

// The spacing of halves around `magnitude` is 2 to this power.
int half_spacing(double magnitude) { return std::max(std::ilogb(magnitude), -14) - 10; }

double round_to_half(double value) {
  if (!std::isfinite(value) || value == 0) return value;
  const int spacing = half_spacing(std::abs(value));
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -spacing)), spacing);
  return std::abs(rounded) > 65504 ? std::copysign(kInfinity, value) : rounded;
}

uint16_t encode_half(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | 0x7e00;
  if (std::isinf(value)) return sign | 0x7c00;
  if (value == 0) return sign;
  const int spacing = half_spacing(std::abs(value));
  // A normal number's leading bit carries into the exponent field.
  return sign | (((spacing + 24) << 10) + static_cast<int>(std::ldexp(std::abs(value), -spacing)));
}

double decode_half(uint64_t bits) {
  const int exponent = static_cast<int>((bits >> 10) & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  double magnitude = std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 0) magnitude = std::ldexp(fraction, -24);
  if (exponent == 31) magnitude = fraction == 0 ? kInfinity : kNaN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint16_t encode_bfloat(double value) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  if (std::isnan(value)) return (bits >> 16) | 0x40;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

double decode_bfloat(uint64_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits << 16));
}

Scalar from_bool(bool value) { return Scalar::from_int(DType::Bool, value ? 1 : 0); }

template <class Number>
Scalar compare(Op op, Number a, Number b) {
  if (op == Op::Equal) return from_bool(a == b);
  return from_bool(op == Op::Less ? a < b : a <= b);
}

// A double has more than twice a float's precision, so rounding its result again is exact.
double apply_to_floats(Op op, double a, double b) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Min: return std::isunordered(a, b) ? kNaN : std::min(a, b);
    case Op::Max: return std::isunordered(a, b) ? kNaN : std::max(a, b);
    default: throw InternalError("not an operation on floats");
  }
}

Scalar bits_of(Scalar value) {
  const DType type = result_type(Op::Bits, value.dtype());
  if (std::isnan(value.as_float())) return Scalar::from_float(type, kInfinity);
  std::array<std::byte, 8> bytes{};
  value.store(bytes.data());
  return Scalar::load(type, bytes.data());
}

// Works on the 64-bit extensions; the caller wraps the result.
uint64_t apply_to_integers(Op op, DType type, uint64_t a, uint64_t b) {
  const bool has_sign = is_signed(type);
  const auto signed_a = static_cast<int64_t>(a);
  const auto signed_b = static_cast<int64_t>(b);
  const bool is_less = has_sign ? signed_a < signed_b : a < b;
  const bool shifts_out = b >= static_cast<uint64_t>(bit_width(type));
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return has_sign && signed_a < 0 ? -a : a;
    case Op::Not: return type == DType::Bool ? a ^ 1 : ~a;
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div:
      if (b == 0) return 0;
      if (!has_sign) return a / b;
      return signed_b == -1 ? -a : signed_a / signed_b;
    case Op::Rem: return b == 0 ? 0 : a - (apply_to_integers(Op::Div, type, a, b) * b);
    case Op::Min: return is_less ? a : b;
    case Op::Max: return is_less ? b : a;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft: return shifts_out ? 0 : a << b;
    case Op::ShiftRight:
      if (has_sign) return signed_a >> (shifts_out ? 63 : b);
      return shifts_out ? 0 : a >> b;
    default: throw InternalError("not an operation on integers");
  }
}

}  // namespace

std::string_view name_of(Op op) {
  // In the order of Op.
  static constexpr std::array<std::string_view, 30> kNames{
      "neg", "abs",        "not",         "floor", "ceil", "round",     "bits", "sqrt",
      "exp", "log",        "tanh",        "erf",   "sin",  "cos",       "add",  "sub",
      "mul", "div",        "rem",         "pow",   "min",  "max",       "and",  "or",
      "xor", "shift_left", "shift_right", "equal", "less", "less_equal"};
  return kNames[static_cast<size_t>(op)];
}

bool accepts(Op op, DType type) {
  if (is_half(type)) return false;
  if (is_comparison(op) || op == Op::Min || op == Op::Max) return true;
  if (op == Op::Not || op == Op::And || op == Op::Or || op == Op::Xor) return !is_float(type);
  if (op == Op::ShiftLeft || op == Op::ShiftRight) return is_integer(type);
  if ((op >= Op::Floor && op <= Op::Cos) || op == Op::Pow) return is_float(type);
  return type != DType::Bool;
}

Scalar Scalar::from_float(DType type, double value) {
  if (type == DType::Bool) return from_bool(value != 0);
  if (type == DType::Float16) value = round_to_half(value);
  if (type == DType::BFloat16) value = decode_bfloat(encode_bfloat(value));
  if (type == DType::Float32) value = static_cast<float>(value);
  if (is_float(type)) return {type, std::bit_cast<uint64_t>(value)};

  if (std::isnan(value)) return {type, 0};
  const double limit = std::ldexp(1, bit_width(type) - is_signed(type));
  if (value >= limit) return {type, largest(type)};
  if (is_unsigned(type)) return {type, static_cast<uint64_t>(std::max(value, 0.0))};
  return from_int(type, static_cast<int64_t>(std::max(value, -limit)));
}

Scalar Scalar::from_int(DType type, int64_t value) {
  if (type == DType::Bool) return {type, value != 0 ? 1U : 0U};
  if (type == DType::Float32 || type == DType::BFloat16)
    return from_float(type, static_cast<float>(value));
  if (is_float(type)) return from_float(type, static_cast<double>(value));
  const int unused = 64 - bit_width(type);
  const uint64_t top = static_cast<uint64_t>(value) << unused;
  return {type, is_signed(type) ? static_cast<int64_t>(top) >> unused : top >> unused};
}

Scalar Scalar::load(DType type, const std::byte* address) {
  uint64_t raw = 0;
  std::memcpy(&raw, address, byte_size(type));
  switch (type) {
    case DType::Float16: return from_float(type, decode_half(raw));
    case DType::BFloat16: return from_float(type, decode_bfloat(raw));
    case DType::Float32: return from_float(type, std::bit_cast<float>(static_cast<uint32_t>(raw)));
    case DType::Float64: return {type, raw};
    default: return from_int(type, static_cast<int64_t>(raw));
  }
}

void Scalar::store(std::byte* address) const {
  uint64_t raw = bits_;
  if (dtype_ == DType::Float16) raw = encode_half(as_float());
  if (dtype_ == DType::BFloat16) raw = encode_bfloat(as_float());
  if (dtype_ == DType::Float32) raw = std::bit_cast<uint32_t>(static_cast<float>(as_float()));
  std::memcpy(address, &raw, byte_size(dtype_));
}

double Scalar::as_float() const {
  if (is_float(dtype_)) return std::bit_cast<double>(bits_);
  return is_signed(dtype_) ? static_cast<double>(as_int()) : static_cast<double>(bits_);
}

int64_t Scalar::as_int() const {
  return static_cast<int64_t>(is_float(dtype_) ? cast(DType::Int64, *this).bits_ : bits_);
}

Scalar cast(DType type, Scalar value) {
  if (value.dtype() == DType::UInt64 && (type == DType::Float32 || type == DType::BFloat16)) {
    return Scalar::from_float(type, static_cast<float>(value.bits()));
  }
  if (is_float(value.dtype()) || (value.dtype() == DType::UInt64 && is_float(type))) {
    return Scalar::from_float(type, value.as_float());
  }
  return Scalar::from_int(type, value.as_int());
}

Scalar apply(Op op, Scalar operand) { return apply(op, operand, operand); }

Scalar apply(Op op, Scalar left, Scalar right) {
  const DType type = left.dtype();
  if (is_comparison(op)) {
    if (is_float(type)) return compare(op, left.as_float(), right.as_float());
    if (is_signed(type)) return compare(op, left.as_int(), right.as_int());
    return compare(op, left.bits(), right.bits());
  }
  if (op == Op::Bits) return bits_of(left);
  if (is_float(type)) {
    return Scalar::from_float(type, apply_to_floats(op, left.as_float(), right.as_float()));
  }
  return Scalar::from_int(
      type, static_cast<int64_t>(apply_to_integers(op, type, left.bits(), right.bits())));
}

Scalar identity_of(Op reducer, DType type) {
  switch (reducer) {
    case Op::Add: return Scalar::from_int(type, 0);
    case Op::Mul: return Scalar::from_int(type, 1);
    case Op::Min: return Scalar::from_float(type, kInfinity);
    case Op::Max: return Scalar::from_float(type, type == DType::Bool ? 0 : -kInfinity);
    default: throw InternalError("not a reducer");
  }
}

}  // namespace plait
