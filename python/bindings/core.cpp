#include <new>

#include "bindings.h"
#include "gil.h"
#include "plait/driver/emit.h"
#include "plait/ir/error.h"
#include "plait/ir/sizes.h"
#include "source_digest.h"

namespace plait::python {
namespace {

void raise(const char* error_class, const char* message) {
  py::set_error(py::module_::import("plait._errors").attr(error_class), message);
}

const char* class_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Type: return "InvalidTypeError";
    case ErrorKind::Index: return "OutOfRangeError";
    case ErrorKind::Unsupported: return "UnsupportedError";
    case ErrorKind::Copy: return "CopyError";
    case ErrorKind::Device: return "DeviceError";
    case ErrorKind::Size: return "SizeError";
    default: return "InvalidValueError";
  }
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const WriteError& error) {
    const py::object type = py::module_::import("plait._errors").attr("UnwritableFileError");
    const py::object raised = type(error.what());
    raised.attr("errno") = error.code().value();
    py::set_error(type, raised);
  } catch (const BoundError& error) {
    const py::object type = py::module_::import("plait._errors").attr("BoundError");
    const py::object raised = type(error.what());
    raised.attr("name") = error.name;
    raised.attr("value") = error.value;
    py::set_error(type, raised);
  } catch (const NotFreeError& error) {
    const py::object type = py::module_::import("plait._errors").attr("NotFreeError");
    const py::object raised = type(error.what());
    raised.attr("_names") = given_names(error.sizes);
    py::set_error(type, raised);
  } catch (const Error& error) {
    raise(class_for(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    raise("OutOfMemoryError", "out of memory");
  } catch (const std::length_error&) {
    raise("OutOfMemoryError", "out of memory");
  } catch (const InternalError& error) {
    raise("InternalError", error.what());
  }
}

}  // namespace
}  // namespace plait::python

PYBIND11_MODULE(_core, module) {
  pybind11::register_local_exception_translator(plait::python::translate);
  module.attr("version") = PLAIT_VERSION;
  module.attr("source_digest") = kSourceDigest;
  plait::python::bind_ir(module);
  plait::python::bind_ops(module);
  plait::python::bind_sizes(module);
  plait::python::bind_quantized(module);
  plait::python::bind_accelerator(module);
  plait::python::bind_preprocess(module);
  plait::python::bind_subgraph(module);
  plait::python::bind_emit(module);
  plait::python::bind_explain(module);
  plait::python::bind_module(module);
  plait::python::bind_saving(module);
  plait::python::guard_exits_and_forks();
}
