#pragma once

#include "bindings.h"
#include "plait/ir/interrupt.h"

namespace plait::python {

/// Releases the GIL for a compilation, and lets Python's signal handlers run during it.
class Interruptible {
 private:
  static void run_signal_handlers() {
    const py::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }

  py::gil_scoped_release unlocked_;
  InterruptScope scope_{run_signal_handlers};
};

}  // namespace plait::python
