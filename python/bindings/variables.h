// A module's hidden state, as one caller carries it from run to run.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "plait/driver/module.h"

namespace plait::python {

class Variables {
 public:
  explicit Variables(Module module);

  /// Module::run, which first fills in the state at the ends of the lists. A run that fails leaves
  /// the state as it was.
  void run(std::span<const void*> inputs, std::span<void*> outputs, RunSizes& sizes,
           std::span<double> seconds = {});
  /// Goes on with another program of the same model, which has at least as much room.
  void move_to(Module other);
  void reset() { is_initial_ = true; }

 private:
  Module module_;
  /// Two copies of each variable. A run reads the first and writes the second, and they then swap.
  /// One that is appended to has only one, under both names.
  std::vector<std::array<Array, 2>> copies_;
  std::vector<Shape> shapes_;  // What the last run left, of those that have free dimensions.
  /// The run then reads the module's own, which are never written.
  bool is_initial_ = true;
};

}  // namespace plait::python
