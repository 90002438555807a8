#include "plait/driver/emit.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "deploy.h"
#include "files.h"
#include "generate.h"
#include "plait/codegen/c.h"
#include "plait/codegen/llvm.h"
#include "plait/driver/pipeline.h"
#include "plait/ir/error.h"
#include "test_cases.h"

namespace plait {
namespace {

std::vector<File> generate(const Graph& graph, const Options& options, const std::string& name) {
  if (!options.runtime.empty()) return Deployment(graph, options).files(name);
  const Compilation compilation = run_pipeline(graph, options);
  codegen::WeightsFile weights;
  codegen::WeightsFile* mapped = options.weights_file ? &weights : nullptr;
  std::vector<File> files = generate_code(compilation, options.target, name, mapped);
  files.insert(files.begin(), generate_header(compilation, name, mapped));
  if (options.self_test) {
    const bool has_context = codegen::has_context(compilation.program, compilation.threads, mapped);
    files[0].contents = codegen::with_self_test(files[0].contents, name, has_context);
    files.push_back(
        {name + "_self_test.c", codegen::c_self_test(compilation.program, name, has_context,
                                                     make_test_cases(graph, options))});
  }
  if (mapped != nullptr) {
    std::ranges::move(codegen::weights_files(weights, name), std::back_inserter(files));
  }
  return files;
}

/// A stub's CMakeLists.txt and README.md have names that the user's own files may have too.
void refuse_to_replace_others(const std::filesystem::path& directory, std::span<const File> files) {
  for (const File& file : files) {
    if (file.name != "CMakeLists.txt" && file.name != "README.md") continue;
    std::ifstream existing(directory / file.name);
    std::string first_line;
    if (!std::getline(existing, first_line) || file.contents.starts_with(first_line + '\n')) {
      continue;
    }
    fail(ErrorKind::Value,
         "received the folder {:?}, whose {} Plait did not write, expected one for the model alone",
         directory.string(), file.name);
  }
}

}  // namespace

std::vector<std::filesystem::path> emit(const Graph& graph, const Options& options,
                                        const std::filesystem::path& directory,
                                        std::string_view name) {
  codegen::check_model_name(name);
  if (options.target == Target::Llvm &&
      !codegen::has_back_end(codegen::find_machine(options.cpu))) {
    fail(ErrorKind::Unsupported, "received the target 'llvm' for the cpu '{}', expected 'c'",
         options.cpu);
  }
  const std::vector<File> files = generate(with_bounds(graph, options), options, std::string(name));
  refuse_to_replace_others(directory, files);
  try {
    write_together(directory, files);
  } catch (const std::system_error& error) {
    throw WriteError(fmt::format("cannot write the model's files in {:?}: {}", directory.string(),
                                 error.code().message()),
                     error.code());
  }
  std::vector<std::filesystem::path> paths;
  for (const File& file : files) paths.push_back(directory / file.name);
  return paths;
}

}  // namespace plait
