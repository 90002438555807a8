// The two ways to run a module: on arrays given to each call, or on buffers that were bound once.
#pragma once

#include <string>
#include <vector>

#include "bindings.h"
#include "plait/driver/module.h"
#include "variables.h"

namespace plait::python {

/// A Module, with what each call would otherwise have to ask NumPy for.
struct Callable {
  Callable(Module compiled, const std::vector<std::string>& donated);

  /// An output with an Alias is a view of its input, and any other is fresh. `state` is this
  /// module's.
  py::tuple run(const py::tuple& arguments, Variables& state, std::span<double> seconds = {}) const;
  /// From the initial state.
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
  void run() { state_.run(inputs_, outputs_, sizes_); }
  void reset() { state_.reset(); }

 private:
  Variables state_;
  RunSizes sizes_;
  /// An exporter may neither free nor move a buffer while an array views it.
  std::vector<py::array> pinned_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace plait::python
