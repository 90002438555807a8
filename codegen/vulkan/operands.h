// How the verifier reads an instruction: operand by operand, each under its name in the standard.
#pragma once

#include <fmt/core.h>

#include <initializer_list>
#include <string_view>

#include "vulkan/tosa.h"

namespace plait::codegen::tosa {

/// These throw a Violation.
template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw Violation{fmt::format(format, std::forward<Args>(args)...)};
}
void require_range(std::string_view name, int64_t value, int64_t least, int64_t most);
void require_limit(std::string_view name, int64_t value, int64_t most);

std::string to_string(const Type& type);

class Operands {
 public:
  using DTypes = std::initializer_list<DType>;

  Operands(const Graph& graph, const Instruction& instruction)
      : graph_(graph), operands_(instruction.operands) {}

  bool are_left() const { return next_ < operands_.size(); }

  Scalar scalar(std::string_view name, DTypes dtypes);
  bool flag(std::string_view name) { return scalar(name, {DType::Bool}).as_int() != 0; }
  int64_t integer(std::string_view name) { return scalar(name, {DType::Int32}).as_int(); }

  /// A `rank` of 0 allows any.
  const Type& tensor(std::string_view name, DTypes dtypes, size_t rank = 0);
  /// Known when the pipeline is made.
  const Array& constant(std::string_view name, DType dtype);
  /// Spelled out in the module, as shapes and zero points must be.
  const Array& literal(std::string_view name, DType dtype);
  Shape list(std::string_view name);
  Shape list(std::string_view name, size_t length, int64_t least);
  Scalar single(std::string_view name, DType dtype);
  /// Only int8 may have one that is not 0.
  void zero_point(std::string_view name, DType dtype);

 private:
  const Operand& take(std::string_view name);
  const Tensor& last_tensor() const { return graph_.tensors[std::get<Id>(operands_[next_ - 1])]; }

  const Graph& graph_;
  const std::vector<Operand>& operands_;
  size_t next_ = 0;
};

}  // namespace plait::codegen::tosa
