#pragma once

#include "bindings.h"

namespace plait::python {

void bind_saving(py::module_& module);

}  // namespace plait::python
