// The types and the small functions that give C the arithmetic of scalar.h.
#pragma once

#include <initializer_list>
#include <map>
#include <set>
#include <string>

#include "plait/target/machine.h"
#include "text.h"

namespace plait::codegen::c {

/// Spells operations, and remembers the definitions that they need.
class Library {
 public:
  explicit Library(Machine machine) : machine_(std::move(machine)) {}
  const Machine& machine() const { return machine_; }
  DotUnit unit() const { return machine_.dot_unit; }

  /// What a pointer into a buffer points to: a type that may alias any other.
  std::string element_type(DType type);

  Code apply(Op op, DType type, const Code& operand);
  Code apply(Op op, DType type, const Code& left, const Code& right);
  Code cast(DType to, DType from, const Code& operand);
  /// `left * right + addend` on floats, fused where the CPU can.
  Code multiply_add(DType type, const Code& left, const Code& right, const Code& addend);

  // On indices of `type`, for a positive divisor.
  Code floor_div(DType type, const Code& index, int64_t divisor);
  Code floor_mod(DType type, const Code& index, int64_t divisor);
  /// The remainder of an index below twice the divisor, with no division.
  Code wrap(DType type, const Code& index, int64_t divisor);
  /// Outside [0, bound) it gives 0, and sets the variable `failed`.
  Code checked(const Code& value, const Code& bound);

  /// Calls the function `name`, given its whole definition.
  Code call(const std::string& name, const char* definition, std::initializer_list<Code> arguments);

  /// The same, given its body, in which the parameters are a, b and c.
  Code call(const std::string& name, DType result, DType operand, const std::string& body,
            std::initializer_list<Code> arguments);
  /// Puts `text` before the functions, once.
  void need(const std::string& text) { preamble_.insert(text); }

  /// Only what has been used.
  std::string definitions() const;

 private:
  Machine machine_;
  std::set<DType> element_types_;
  std::set<std::string> preamble_;
  std::map<std::string, std::string> functions_;  // By name. One may call only those before it.
};

}  // namespace plait::codegen::c
