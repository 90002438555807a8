// The two ways to run a module: on arrays given to each call, or on buffers that were bound once.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "bindings.h"
#include "plait/driver/module.h"

namespace plait::python {

/// A Module, with what each call would otherwise have to ask NumPy for.
struct Callable {
  Callable(Module compiled, const std::vector<std::string>& donated);

  /// An output with an Alias is a view of its input, and any other is fresh.
  py::tuple run(const py::tuple& arguments, std::span<double> seconds = {}) const;

  Module module;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
};

/// A module on its caller's buffers, each of which is checked once and then used where it is.
class Binding {
 public:
  Binding(const Callable& callable, const py::tuple& inputs, const py::tuple& outputs);

  /// These need no GIL. A run that fails leaves the state as it was.
  void run();
  void reset();

 private:
  Module module_;
  /// An exporter may neither free nor move a buffer while an array views it.
  std::vector<py::array> pinned_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  /// Two copies of each variable. A run reads the first and writes the second, and they then swap.
  std::vector<std::array<Array, 2>> state_;
};

}  // namespace plait::python
