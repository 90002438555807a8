#include "facts.h"
#include "names.h"

namespace plait::codegen::c {
namespace {

bool is_below_32(Scalar value) { return value.bits() < 32; }

bool holds_shift_counts(const Buffer& buffer) {
  if (buffer->space != Space::Constant || buffer->dtype != DType::Int32) return false;
  for (int64_t i = 0; i < buffer->size; ++i) {
    if (!is_below_32(buffer->data.get(i))) return false;
  }
  return true;
}

// The caller's inputs and outputs are aligned only for their type.
bool is_word_aligned(const Argument& argument) {
  const Space space = argument.buffer->space;
  return (space == Space::Constant || space == Space::Arena) &&
         argument.offset * byte_size(argument.buffer->dtype) % 4 == 0;
}

}  // namespace

bool ArgumentFacts::is_shift_count(const Expr& count) const {
  if (count->dtype != DType::Int32) return false;
  return count->kind == ExprKind::Literal ? is_below_32(count->value)
                                          : shift_counts.contains(count->buffer);
}

std::vector<ArgumentFacts> find_argument_facts(const Program& program) {
  std::vector<ArgumentFacts> facts;
  for (const Kernel& kernel : program.kernels) {
    const BufferSet all(kernel.parameters.begin(), kernel.parameters.end());
    facts.push_back({all, all});
  }
  for (const Call& call : program.calls) {
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const Buffer& parameter = program.kernels[call.kernel].parameters[i];
      facts[call.kernel].roles.try_emplace(parameter,
                                           role_of(parameter, call.arguments[i], program));
      if (!is_word_aligned(call.arguments[i])) facts[call.kernel].word_aligned.erase(parameter);
      if (!holds_shift_counts(call.arguments[i].buffer))
        facts[call.kernel].shift_counts.erase(parameter);
    }
  }
  return facts;
}

}  // namespace plait::codegen::c
