// Adds operands and calls to a model. Operands are known by their indices.
#pragma once

#include <string_view>
#include <vector>

#include "nnapi/model.h"

namespace plait::codegen::nnapi {

/// A tensor like `value`, with its data if it has any.
Operand operand_of(const Value& value);
/// A constant like `value`, but of `shape`, whose elements are all stored as `stored`.
Value filled(const Value& value, Shape shape, double stored);

class Builder {
 public:
  size_t add(Operand operand);
  size_t tensor(const Value& value) { return add(operand_of(value)); }

  // Equal parameters share an operand.
  size_t integer(int64_t value);
  size_t real(double value);
  size_t boolean(bool value);
  /// A vector, or with `columns` a matrix.
  size_t integers(const Shape& values, int64_t columns = 0);

  /// Returns the operand that it adds for the result.
  size_t call(std::string_view operation, std::vector<size_t> inputs, const Value& result);

  Model model;

 private:
  size_t parameter(std::string_view type, Shape shape, std::vector<Scalar> values);

  std::vector<size_t> parameters_;
};

}  // namespace plait::codegen::nnapi
