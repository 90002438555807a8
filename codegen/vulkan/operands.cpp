#include "vulkan/operands.h"

#include <algorithm>

namespace plait::codegen::tosa {
namespace {

void require_dtype(std::string_view name, DType dtype, Operands::DTypes dtypes) {
  if (std::ranges::find(dtypes, dtype) != dtypes.end()) return;
  std::string expected;
  for (const DType allowed : dtypes) {
    expected += fmt::format("{}{}", expected.empty() ? "" : " or ", name_of(allowed));
  }
  require(false, "received {} for {}, expected {}", name_of(dtype), name, expected);
}

}  // namespace

void require_range(std::string_view name, int64_t value, int64_t least, int64_t most) {
  require(least <= value && value <= most, "received {} for {}, expected {} to {}", value, name,
          least, most);
}

void require_limit(std::string_view name, int64_t value, int64_t most) {
  if (value <= most) return;
  throw Violation{fmt::format("{} is {}, and TOSA takes {}", name, value, most), true};
}

std::string to_string(const Type& type) {
  return fmt::format("{} {}", name_of(type.dtype), plait::to_string(type.shape));
}

const Operand& Operands::take(std::string_view name) {
  require(are_left(), "received no {}", name);
  return operands_[next_++];
}

Scalar Operands::scalar(std::string_view name, DTypes dtypes) {
  const auto* scalar = std::get_if<Scalar>(&take(name));
  require(scalar != nullptr, "received a tensor for {}, expected a scalar", name);
  require_dtype(name, scalar->dtype(), dtypes);
  return *scalar;
}

const Type& Operands::tensor(std::string_view name, DTypes dtypes, size_t rank) {
  require(std::holds_alternative<Id>(take(name)), "received a scalar for {}, expected a tensor",
          name);
  const Type& type = last_tensor().type;
  require_dtype(name, type.dtype, dtypes);
  require(rank == 0 || type.shape.size() == rank, "received {} axes for {}, expected {}",
          type.shape.size(), name, rank);
  return type;
}

const Array& Operands::constant(std::string_view name, DType dtype) {
  tensor(name, {dtype}, 1);
  require(last_tensor().data.has_value(), "received a variable for {}, expected a constant", name);
  return *last_tensor().data;
}

const Array& Operands::literal(std::string_view name, DType dtype) {
  const Array& array = constant(name, dtype);
  require(last_tensor().is_literal, "received a graph constant for {}, expected a literal", name);
  return array;
}

Shape Operands::list(std::string_view name) {
  const Array& array = literal(name, DType::Int32);
  Shape values;
  for (int64_t i = 0; i < array.size(); ++i) values.push_back(array.get(i).as_int());
  return values;
}

Shape Operands::list(std::string_view name, size_t length, int64_t least) {
  Shape values = list(name);
  require(values.size() == length && std::ranges::min(values) >= least,
          "received {} for {}, expected {} values of {} or more", plait::to_string(values), name,
          length, least);
  return values;
}

Scalar Operands::single(std::string_view name, DType dtype) {
  const Array& array = literal(name, dtype);
  require(array.size() == 1, "received {} values for {}, expected 1", array.size(), name);
  return array.get(0);
}

void Operands::zero_point(std::string_view name, DType dtype) {
  const double value = single(name, dtype).as_float();
  require(dtype == DType::Int8 || value == 0, "received {} for {}, expected 0 for {}", value, name,
          name_of(dtype));
}

}  // namespace plait::codegen::tosa
