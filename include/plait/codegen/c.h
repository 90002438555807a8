// The C generator: a program as C99 that needs only the C library. docs/deploying.md describes
// what it writes.
#pragma once

#include <string>
#include <string_view>

#include "plait/codegen/weights_file.h"
#include "plait/ir/program.h"
#include "plait/target/machine.h"

namespace plait::codegen {

/// Throws Error unless `name` can start a model's identifiers and name its files.
void check_model_name(std::string_view name);

/// Whether a run takes a context in the place of the arena.
bool has_context(const Program& program, int threads, const WeightsFile* weights);

/// The interface that both `c_source` and `object_file` implement: `name`_run, or with a context
/// `name`_run_with. Those two add the constants to
/// `weights`, so they come first.
std::string c_header(const Program& program, std::string_view name, int threads,
                     const WeightsFile* weights = nullptr);

/// Whether a source includes its header's file, or holds its text and so builds alone.
enum class Header : uint8_t { Included, Embedded };
/// It uses the instructions of the machine's dot unit, and then builds only for a CPU that has
/// them.
std::string c_source(const Program& program, const Machine& machine, std::string_view name,
                     int threads, Header header, WeightsFile* weights = nullptr);

/// What a run is given and must give, for each input and output that is not hidden.
struct TestCase {
  std::vector<Array> inputs, outputs;
};
/// `name`_self_test, which runs the cases in turn from the initial state.
std::string c_self_test(const Program& program, std::string_view name, bool has_context,
                        std::span<const TestCase> cases);
/// `header`, with the declaration of that.
std::string with_self_test(std::string header, std::string_view name, bool has_context);

/// The C that an `object_file` of the same `name` calls. Its functions are `name`_ and their own
/// name.
std::string c_calls(std::span<const ExternFunction> functions, std::string_view name);

}  // namespace plait::codegen
