#include "plait/driver/emit.h"

#include <fmt/format.h>

#include "files.h"
#include "plait/codegen/c.h"
#include "plait/codegen/llvm.h"
#include "plait/driver/pipeline.h"
#include "plait/ir/error.h"

namespace plait {
namespace {

std::vector<File> generate(const Graph& graph, const Options& options, const std::string& name) {
  const Compilation compilation = run_pipeline(graph, options);
  const Program& program = compilation.program;
  const int threads = compilation.threads;
  std::vector<File> files{{name + ".h", codegen::c_header(program, name, threads)}};
  if (options.target == Target::C) {
    files.push_back({name + ".c", codegen::c_source(program, compilation.machine.dot_unit, name,
                                                    threads, codegen::Header::Included)});
  } else {
    files.push_back(
        {name + ".o", codegen::object_file(program, compilation.machine, name, threads)});
    const std::vector<ExternFunction> calls = extern_functions(program.kernels);
    if (!calls.empty()) files.push_back({name + "_calls.c", codegen::c_calls(calls, name)});
  }
  return files;
}

}  // namespace

std::vector<std::filesystem::path> emit(const Graph& graph, const Options& options,
                                        const std::filesystem::path& directory,
                                        std::string_view name) {
  codegen::check_model_name(name);
  if (options.target == Target::Llvm &&
      codegen::find_machine(options.cpu).dot_unit != DotUnit::None) {
    fail(ErrorKind::Unsupported, "received the target 'llvm' for the cpu '{}', expected 'c'",
         options.cpu);
  }
  const std::vector<File> files = generate(graph, options, std::string(name));
  try {
    write_together(directory, files);
  } catch (const std::system_error& error) {
    fail(ErrorKind::Value, "cannot write {} and {} in {:?}: {}", files[0].name, files[1].name,
         directory.string(), error.code().message());
  }
  std::vector<std::filesystem::path> paths;
  for (const File& file : files) paths.push_back(directory / file.name);
  return paths;
}

}  // namespace plait
