// Arrays on their way between Python and Plait.
#include <algorithm>
#include <memory>
#include <span>

#include "bindings.h"
#include "plait/ir/error.h"

namespace plait::python {
namespace {

using namespace py::literals;

/// Below this, aligning an output costs more than the cache lines that it saves.
constexpr int64_t kAlignedOutputBytes = 4096;

py::object numpy(const char* function) { return py::module_::import("numpy").attr(function); }

/// Runs `allocate`, and reports NumPy's running out of memory as C++ would its own.
template <class Allocate>
py::array allocating(const Allocate& allocate) {
  try {
    return allocate();
  } catch (const py::error_already_set& error) {
    if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
    throw;
  }
}

py::array view_of(py::handle source, std::string_view name) {
  if (py::isinstance<py::array>(source)) return py::reinterpret_borrow<py::array>(source);
  std::string reason = "expected an array that supports the buffer protocol or DLPack";
  try {
    if (PyObject_CheckBuffer(source.ptr()) != 0) {
      return numpy("asarray")(py::memoryview(py::reinterpret_borrow<py::object>(source)));
    }
    if (py::hasattr(source, "__dlpack__")) return numpy("from_dlpack")(source);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    reason = fmt::format("which cannot be read: {}", std::string(py::str(error.value())));
  }
  fail(ErrorKind::Type, "input '{}': received {}, {}", name, Py_TYPE(source.ptr())->tp_name,
       reason);
}

bool is_dense_and_aligned(const py::array& array) {
  return (array.flags() & py::array::c_style) != 0 &&
         reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() == 0;
}

}  // namespace

py::dtype to_numpy(DType dtype) { return py::dtype(std::string(name_of(dtype))); }

py::array to_numpy(const Array& array) {
  auto shared = std::make_unique<Array>(array);
  const py::capsule owner(shared.get(), [](void* held) { delete static_cast<Array*>(held); });
  const py::array result(to_numpy(array.dtype), array.shape, shared.release()->data.get(), owner);
  result.attr("setflags")("write"_a = false);
  return result;
}

Array from_numpy(const py::array& array) {
  const DType dtype = parse_dtype(array.dtype().attr("name").cast<std::string>());
  const Array result = Array::allocate(dtype, {array.shape(), array.shape() + array.ndim()});
  // With no base, pybind11 would copy the bytes instead of wrapping them.
  numpy("copyto")(py::array(to_numpy(dtype), result.shape, result.data.get(), py::none()), array);
  return result;
}

py::array as_input(py::handle source, std::string_view name, const py::dtype& dtype,
                   const Shape& shape) {
  py::array array = view_of(source, name);
  const py::dtype received = array.dtype();
  if (received.kind() != dtype.kind() || received.itemsize() != dtype.itemsize()) {
    fail(ErrorKind::Type, "input '{}': received dtype {}, expected {}", name,
         std::string(py::str(received)), std::string(py::str(dtype)));
  }
  const std::span extents(array.shape(), array.ndim());
  if (!std::ranges::equal(extents, shape)) {
    fail(ErrorKind::Value, "input '{}': received shape {}, expected {}", name,
         to_string(Shape(extents.begin(), extents.end())), to_string(shape));
  }
  if (is_dense_and_aligned(array) && (received.is(dtype) || received.equal(dtype))) return array;
  return allocating([&] { return numpy("array")(array, dtype, "order"_a = "C"); });
}

py::array allocate_output(const py::dtype& dtype, const Shape& shape, int64_t bytes) {
  return allocating([&] {
    if (bytes < kAlignedOutputBytes) return py::array(dtype, shape);
    py::array_t<uint8_t> storage(bytes + kAlignment);
    void* start = storage.mutable_data();
    size_t space = storage.size();
    return py::array(dtype, shape, std::align(kAlignment, bytes, start, space), storage);
  });
}

}  // namespace plait::python
