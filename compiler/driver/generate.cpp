#include "generate.h"

#include "plait/codegen/c.h"
#include "plait/codegen/llvm.h"

namespace plait {

std::vector<codegen::File> generate_code(const Compilation& compilation, Target target,
                                         const std::string& name, codegen::WeightsFile* weights) {
  const Program& program = compilation.program;
  const int threads = compilation.threads;
  if (target == Target::C) {
    return {{name + ".c", codegen::c_source(program, compilation.machine, name, threads,
                                            codegen::Header::Included, weights)}};
  }
  std::vector<codegen::File> files{
      {name + ".o", codegen::object_file(program, compilation.machine, name, threads, weights)}};
  const std::vector<ExternFunction> calls = extern_functions(program.kernels);
  if (!calls.empty()) files.push_back({name + "_calls.c", codegen::c_calls(calls, name)});
  return files;
}

codegen::File generate_header(const Compilation& compilation, const std::string& name,
                              const codegen::WeightsFile* weights) {
  return {name + ".h", codegen::c_header(compilation.program, name, compilation.threads, weights)};
}

}  // namespace plait
