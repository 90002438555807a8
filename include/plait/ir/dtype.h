#pragma once

#include <cstdint>
#include <string_view>

namespace plait {

enum class DType : uint8_t {
  Bool,  // One byte. Written as 0 or 1; any other value reads as true.
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,  // The upper half of a Float32.
  Float32,
  Float64,
};

constexpr bool is_float(DType type) { return type >= DType::Float16; }
/// Whether it is a float that is only for storage.
constexpr bool is_half(DType type) { return type == DType::Float16 || type == DType::BFloat16; }
constexpr bool is_signed(DType type) { return type >= DType::Int8 && type <= DType::Int64; }
constexpr bool is_unsigned(DType type) { return type >= DType::UInt8 && type <= DType::UInt64; }
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }

int byte_size(DType type);

/// NumPy's name, such as "float32".
std::string_view name_of(DType type);
/// The inverse of name_of. Throws Error, listing the types, for any other text.
DType parse_dtype(std::string_view name);

}  // namespace plait
