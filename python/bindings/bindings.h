// The extension plait._core. The Python package checks the types of its users' arguments and holds
// the documentation; these bindings trust their caller about everything but arrays.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>
#include <tuple>
#include <vector>

#include "lengths.h"
#include "plait/ir/array.h"

namespace plait {
struct Port;
struct Report;
}  // namespace plait

namespace plait::python {

namespace py = pybind11;

void bind_ir(py::module_& module);
void bind_sizes(py::module_& module);
void bind_ops(py::module_& parent);
void bind_layers(py::module_& module);
void bind_quantized(py::module_& parent);
void bind_accelerator(py::module_& parent);
void bind_preprocess(py::module_& module);
void bind_subgraph(py::module_& parent);
void bind_emit(py::module_& module);
void bind_explain(py::module_& module);
void bind_module(py::module_& module);
void bind_saving(py::module_& module);

/// `function`, giving a tuple of these fields in the place of its struct.
template <auto function, auto... fields>
auto fields_of() {
  return []<class Result, class... Parameters>(Result (*)(Parameters...)) {
    return [](Parameters... arguments) {
      const Result result = function(arguments...);
      return std::tuple(result.*fields...);
    };
  }(function);
}

/// The given sizes that these are, or are computed from.
std::vector<std::string> given_names(const VarSet& sizes);

/// Each port's name, shape, dtype and bytes.
py::list describe(const std::vector<Port>& ports);
/// The documented dict.
py::dict describe(const Report& report);

py::dtype to_numpy(DType dtype);
/// A read-only view that shares ownership of the bytes.
py::array to_numpy(const Array& array);
/// A copy of an array of one of Plait's dtypes.
Array from_numpy(const py::array& array);

/// What an input or an output expects of its array.
struct Slot {
  std::string label;  // As a message names it: "input 'x'".
  py::dtype dtype;
  Shape shape;
  int64_t bytes = 0;
  bool is_donated = false;
  int64_t alignment = 1;  // What an accelerator needs.
  bool is_free = false;   // Each run then has its own shape and bytes.

  Slot with_shape(Shape actual) const {
    Slot slot = *this;
    slot.bytes = element_count(actual) * dtype.itemsize();
    slot.shape = std::move(actual);
    slot.is_free = false;
    return slot;
  }
};

/// The memory of `source`, never a copy. Throws Error unless it has the slot's type and shape.
py::array view_for(py::handle source, const Slot& slot);
/// Dense means row-major with no gaps, aligned, and in native byte order: what a kernel can use.
/// Copies `array` only if it is not so already.
py::array make_dense(py::array array, const Slot& slot);
void require_dense(const py::array& array, const Slot& slot);
void require_writable(const py::array& array, const Slot& slot);
/// Whether the two have a byte in common.
bool overlap(const py::array& first, const py::array& second);
/// Uninitialized. All but small ones start on a cache line.
py::array allocate_output(const Slot& slot);
/// For an output whose shape the run decides: all the room that it may need, and then its own part.
py::array allocate_room(const Slot& slot);
py::array cut_to(py::array room, const Shape& shape);

}  // namespace plait::python

/// A dtype arrives as its name.
template <>
struct pybind11::detail::type_caster<plait::DType> {
  PYBIND11_TYPE_CASTER(plait::DType, const_name("str"));

  bool load(handle source, bool /*convert*/) {
    if (!isinstance<str>(source)) return false;
    value = plait::parse_dtype(source.cast<std::string>());
    return true;
  }
};
