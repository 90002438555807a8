#include "nnapi/builder.h"

namespace plait::codegen::nnapi {
namespace {

std::string_view tensor_type(DType dtype) {
  switch (dtype) {
    case DType::Int8: return "TENSOR_QUANT8_ASYMM_SIGNED";
    case DType::UInt8: return "TENSOR_QUANT8_ASYMM";
    case DType::Int32: return "TENSOR_INT32";
    default: return "TENSOR_FLOAT32";
  }
}

}  // namespace

Operand operand_of(const Value& value) {
  const Quantization quantization = value.quantization.value_or(Quantization{.scale = 0});
  return {.type = tensor_type(value.dtype),
          .shape = value.shape,
          .scale = static_cast<float>(quantization.scale),
          .zero_point = quantization.zero_point,
          .weights = value.data};
}

Value filled(const Value& value, Shape shape, double stored) {
  const Array array = Array::allocate(value.dtype, shape);
  const Scalar element = Scalar::from_float(value.dtype, stored);
  for (int64_t i = 0, size = array.size(); i < size; ++i) array.set(i, element);
  return {value.dtype, std::move(shape), value.quantization, array};
}

size_t Builder::add(Operand operand) {
  model.operands.push_back(std::move(operand));
  return model.operands.size() - 1;
}

size_t Builder::integer(int64_t value) {
  return parameter("INT32", {}, {Scalar::from_int(DType::Int32, value)});
}

size_t Builder::real(double value) {
  return parameter("FLOAT32", {}, {Scalar::from_float(DType::Float32, value)});
}

size_t Builder::boolean(bool value) {
  return parameter("BOOL", {}, {Scalar::from_int(DType::Bool, value ? 1 : 0)});
}

size_t Builder::integers(const Shape& values, int64_t columns) {
  std::vector<Scalar> elements;
  for (const int64_t value : values) elements.push_back(Scalar::from_int(DType::Int32, value));
  const int64_t count = std::ssize(values);
  return parameter("TENSOR_INT32", columns == 0 ? Shape{count} : Shape{count / columns, columns},
                   std::move(elements));
}

size_t Builder::call(std::string_view operation, std::vector<size_t> inputs, const Value& result) {
  const size_t output = tensor({result.dtype, result.shape, result.quantization});
  model.calls.push_back({operation, std::move(inputs), output});
  return output;
}

size_t Builder::parameter(std::string_view type, Shape shape, std::vector<Scalar> values) {
  for (const size_t index : parameters_) {
    const Operand& operand = model.operands[index];
    if (operand.shape == shape && operand.parameter == values) return index;
  }
  return parameters_.emplace_back(
      add({.type = type, .shape = std::move(shape), .parameter = std::move(values)}));
}

}  // namespace plait::codegen::nnapi
