#include "plait/ir/program.h"

#include <algorithm>

namespace plait {

std::vector<ExternFunction> extern_functions(std::span<const Kernel> kernels) {
  std::vector<ExternFunction> functions;
  for (const Kernel& kernel : kernels) {
    visit(kernel.body, [&](const Stmt& stmt) {
      if (stmt->function && std::ranges::count(functions, stmt->function) == 0) {
        functions.push_back(stmt->function);
      }
    });
  }
  return functions;
}

std::unordered_map<Buffer, int64_t> invoked_buffers(const Stmt& body) {
  std::unordered_map<Buffer, int64_t> alignments;
  visit(body, [&](const Stmt& stmt) {
    for (size_t i = 0; i < stmt->arguments.size(); ++i) {
      const ExternFunctionNode::Parameter& parameter = stmt->function->parameters[i];
      if (parameter.passing == Passing::Value) continue;
      int64_t& alignment = alignments[stmt->arguments[i].value->buffer];
      alignment = std::max(alignment, parameter.alignment);
    }
  });
  return alignments;
}

std::unordered_map<Buffer, int64_t> invoked_buffers(const Program& program) {
  std::vector<std::unordered_map<Buffer, int64_t>> by_kernel;
  by_kernel.reserve(program.kernels.size());
  for (const Kernel& kernel : program.kernels) by_kernel.push_back(invoked_buffers(kernel.body));
  std::unordered_map<Buffer, int64_t> alignments;
  for (const Call& call : program.calls) {
    const std::vector<Buffer>& parameters = program.kernels[call.kernel].parameters;
    for (const auto& [parameter, needed] : by_kernel[call.kernel]) {
      const auto position = std::ranges::find(parameters, parameter) - parameters.begin();
      int64_t& alignment = alignments[call.arguments[position].buffer];
      alignment = std::max(alignment, needed);
    }
  }
  return alignments;
}

}  // namespace plait
