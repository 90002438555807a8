#include "gil.h"

#include <pthread.h>
#include <unistd.h>

#include <thread>

namespace plait::python {
namespace {

// The GIL guards these.
int compilations = 0;
std::thread::id exiting_thread;
thread_local int own_compilations = 0;

void stop_if_exiting() {
  if (exiting_thread == std::thread::id() || exiting_thread == std::this_thread::get_id()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw py::error_already_set();
}

void check() {
  const py::gil_scoped_acquire locked;
  stop_if_exiting();
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

void wait_for_compilations() {
  exiting_thread = std::this_thread::get_id();
  while (compilations > own_compilations) {
    const Unlocked unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

Unlocked::~Unlocked() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    while (true) pause();
  }
}

Interruptible::Interruptible() : scope_(check) {
  stop_if_exiting();
  ++compilations;
  ++own_compilations;
  unlocked_.emplace();
}

Interruptible::~Interruptible() {
  unlocked_.reset();
  --compilations;
  --own_compilations;
}

void stop_compilations_at_exit() {
  py::module_::import("atexit").attr("register")(py::cpp_function(wait_for_compilations));
  pthread_atfork(nullptr, nullptr, [] { compilations = own_compilations; });
}

}  // namespace plait::python
