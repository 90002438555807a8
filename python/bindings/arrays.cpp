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

py::array view_of(py::handle source, std::string_view label) {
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
  fail(ErrorKind::Type, "{}: received {}, {}", label, Py_TYPE(source.ptr())->tp_name, reason);
}

/// Why a kernel cannot use the array where it is, or nothing if it can.
std::string obstacle(const py::array& array, const Slot& slot) {
  const py::dtype& dtype = slot.dtype;
  if ((array.flags() & py::array::c_style) == 0) return "is not C-contiguous";
  if (reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() != 0 && array.size() > 0) {
    return "is not aligned to the size of its elements";
  }
  if (reinterpret_cast<uintptr_t>(array.data()) % slot.alignment != 0) {
    return fmt::format("is not aligned to the {} bytes that the accelerator needs", slot.alignment);
  }
  const py::dtype received = array.dtype();
  return received.is(dtype) || received.equal(dtype) ? "" : "is not in native byte order";
}

/// The addresses of the lowest byte of an array that is not empty, and of one past its highest.
std::pair<intptr_t, intptr_t> bounds_of(const py::array& array) {
  auto begin = reinterpret_cast<intptr_t>(array.data());
  intptr_t end = begin + array.itemsize();
  for (py::ssize_t axis = 0; axis < array.ndim(); ++axis) {
    const intptr_t reach = (array.shape(axis) - 1) * array.strides(axis);
    (reach < 0 ? begin : end) += reach;
  }
  return {begin, end};
}

}  // namespace

py::dtype to_numpy(DType dtype) {
  if (dtype == DType::BFloat16) py::module_::import("ml_dtypes");  // It tells NumPy the name.
  return py::dtype(std::string(name_of(dtype)));
}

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

py::array view_for(py::handle source, const Slot& slot) {
  py::array array = view_of(source, slot.label);
  const py::dtype received = array.dtype();
  // Every type that extends NumPy has one kind.
  const bool is_other_extension = received.kind() == 'V' && received.num() != slot.dtype.num();
  if (received.kind() != slot.dtype.kind() || received.itemsize() != slot.dtype.itemsize() ||
      is_other_extension) {
    fail(ErrorKind::Type, "{}: received dtype {}, expected {}", slot.label,
         std::string(py::str(received)), std::string(py::str(slot.dtype)));
  }
  const std::span extents(array.shape(), array.ndim());
  if (!slot.is_free && !std::ranges::equal(extents, slot.shape)) {
    fail(ErrorKind::Value, "{}: received shape {}, expected {}", slot.label,
         to_string(Shape(extents.begin(), extents.end())), to_string(slot.shape));
  }
  return array;
}

py::array make_dense(py::array array, const Slot& slot) {
  if (obstacle(array, slot).empty()) return array;
  py::array dense = allocate_output(slot.with_shape({array.shape(), array.shape() + array.ndim()}));
  numpy("copyto")(dense, array);
  return dense;
}

void require_dense(const py::array& array, const Slot& slot) {
  if (const std::string reason = obstacle(array, slot); !reason.empty()) {
    fail(ErrorKind::Value,
         "{}: received an array that {}, expected one that is, since it is used without a copy",
         slot.label, reason);
  }
}

void require_writable(const py::array& array, const Slot& slot) {
  if (array.writeable()) return;
  fail(ErrorKind::Value, "{}: received a read-only array, expected one that a run may write",
       slot.label);
}

bool overlap(const py::array& first, const py::array& second) {
  if (first.size() == 0 || second.size() == 0) return false;
  const auto [first_begin, first_end] = bounds_of(first);
  const auto [second_begin, second_end] = bounds_of(second);
  // NumPy is exact, but too slow to ask about every pair in a call.
  return first_begin < second_end && second_begin < first_end &&
         numpy("shares_memory")(first, second).cast<bool>();
}

py::array allocate_room(const Slot& slot) {
  return allocating([&] { return py::array(slot.dtype, slot.shape); });
}

py::array cut_to(py::array room, const Shape& shape) {
  room.resize(shape, false);
  return room;
}

py::array allocate_output(const Slot& slot) {
  return allocating([&] {
    if (slot.bytes < kAlignedOutputBytes && slot.alignment == 1)
      return py::array(slot.dtype, slot.shape);
    py::array_t<uint8_t> storage(slot.bytes + kAlignment);
    void* start = storage.mutable_data();
    size_t space = storage.size();
    return py::array(slot.dtype, slot.shape, std::align(kAlignment, slot.bytes, start, space),
                     storage);
  });
}

}  // namespace plait::python
