// The extension plait._core. The Python package checks the types of its users' arguments and holds
// the documentation; these bindings trust their caller about everything but arrays.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string_view>

#include "plait/ir/array.h"

namespace plait::python {

namespace py = pybind11;

void bind_ir(py::module_& module);
void bind_ops(py::module_& module);
void bind_module(py::module_& module);

py::dtype to_numpy(DType dtype);
/// A read-only view that shares ownership of the bytes.
py::array to_numpy(const Array& array);
/// A copy of an array of one of Plait's dtypes.
Array from_numpy(const py::array& array);

/// The values of `source` for the input `name`: dense, row-major, aligned and in native byte order.
/// They are copied only if they are not so already.
py::array as_input(py::handle source, std::string_view name, const py::dtype& dtype,
                   const Shape& shape);
/// Uninitialized. All but small ones start on a cache line.
py::array allocate_output(const py::dtype& dtype, const Shape& shape, int64_t bytes);

}  // namespace plait::python
