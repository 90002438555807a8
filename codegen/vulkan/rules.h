// What TOSA 1.0 demands of each operator, for the types that Plait uses.
#pragma once

#include "vulkan/operands.h"

namespace plait::codegen::tosa {

struct Rule {
  std::string_view name;
  /// Checks the operands, and gives the type that the result must have. `declared` is the dtype
  /// that it does have, which RESCALE alone is free to choose.
  Type (*result)(Operands& operands, DType declared);
};

Rule rule_of(Opcode opcode);

}  // namespace plait::codegen::tosa
