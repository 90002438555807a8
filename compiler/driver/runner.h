// The ways to load a program into this process.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "plait/codegen/backend.h"
#include "plait/ir/program.h"
#include "plait/target/machine.h"

namespace plait {

/// Runs a program, and copies out the outputs that it leaves in inputs. Returns the position of the
/// call that failed, if one did. The program must outlive it. LLVM's times each call into
/// `seconds`, unless that is empty.
using Runner = std::function<std::optional<size_t>(
    std::span<const void* const>, std::span<void* const>, std::span<double> seconds)>;

/// `objects` are from compile_objects. Unless the kernels invoke functions, they need no bodies.
Runner load_with_llvm(const Program& program, std::span<const std::string> objects, int threads);

/// Builds the program's C with $CC, or cc. With `is_native` it may use all of this CPU's features.
Runner load_as_c(const Program& program, int threads, bool is_native);

/// Builds the files of a stub named "net", and creates it. `ports` needs only its inputs and
/// outputs. A failed run throws Error. Runs must take turns.
Runner load_stub(const Program& ports, std::span<const codegen::File> files,
                 const std::vector<std::string>& include_dirs);

}  // namespace plait
