// C functions that a program calls but Plait does not generate: an accelerator's primitives and
// DMA.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/ir/dtype.h"

namespace plait {

/// An accelerator, as far as building its calls goes.
struct Device {
  std::string name;
  std::string file;  // Of its description.
  std::vector<std::string> headers, sources, include_dirs, libraries;
};

enum class Passing : uint8_t { Value, Reads, Writes };

/// `int name(parameters) { body; return 0; }`. Any other result fails the run. Two functions of one
/// program have different names.
struct ExternFunctionNode {
  struct Parameter {
    std::string name;
    Passing passing = Passing::Value;
    /// A value has at least 32 bits. A pointer with none is `void *`.
    std::optional<DType> dtype;
    int64_t alignment = 1;  // Of a pointer, in bytes, up to kAlignment.
  };

  std::string name;
  std::vector<Parameter> parameters;
  std::string body;
  std::shared_ptr<const Device> device;  // Null for one that Plait wrote.
  /// Whether it only waits for work that an earlier call started.
  bool finishes = false;
};
using ExternFunction = std::shared_ptr<const ExternFunctionNode>;

}  // namespace plait
