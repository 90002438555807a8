// A graph and a module's code as bytes, and back. The package puts them in a file.
#include <algorithm>
#include <cerrno>
#include <system_error>

#include "calls.h"
#include "gil.h"
#include "plait/codegen/llvm.h"
#include "plait/driver/saved_code.h"
#include "plait/driver/temporary_folder.h"
#include "plait/driver/weights.h"
#include "plait/ir/error.h"
#include "plait/ir/stored_text.h"

namespace plait::python {
namespace {

py::list as_bytes(const std::vector<Array>& arrays) {
  py::list views;
  for (const Array& array : arrays) {
    views.append(to_numpy({DType::UInt8, {array.bytes()}, array.data}));
  }
  return views;
}

/// The arrays keep the views, and so the memory under them, alive.
std::vector<Array> borrow(const std::vector<py::array>& views) {
  using Views = std::vector<py::array>;
  const std::shared_ptr<const Views> owner(new Views(views), [](const Views* held) {
    const py::gil_scoped_acquire locked;
    delete held;
  });
  std::vector<Array> arrays;
  arrays.reserve(views.size());
  for (const py::array& view : views) {
    auto* start = static_cast<std::byte*>(const_cast<void*>(view.data()));
    ensure(view.size() == 0 || reinterpret_cast<uintptr_t>(start) % kAlignment == 0,
           "stored arrays are aligned");
    arrays.push_back({DType::UInt8, {view.nbytes()}, {owner, start}});
  }
  return arrays;
}

bool can_run(const std::string& cpu) {
  try {
    codegen::require_runnable(codegen::find_machine(cpu));
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// A TemporaryFolder as a context manager. Paths are bytes.
struct Folder {
  explicit Folder(const std::string& parent) try : folder(std::in_place, parent) {
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  }

  std::optional<TemporaryFolder> folder;
};

template <class Work>
auto unlocked(const Work& work) {
  const Interruptible interruptible;
  return work();
}

}  // namespace

void bind_saving(py::module_& module) {
  module.def("can_run", &can_run);
  py::class_<Folder>(module, "TemporaryFolder")
      .def(py::init<const std::string&>())
      .def("__enter__", [](const Folder& self) { return py::bytes((*self.folder / "").native()); })
      .def("__exit__", [](Folder& self, const py::args&) { self.folder.reset(); });
  module.def("store", [](const Graph& graph, const Callable* callable) {
    const auto code = unlocked(
        [&] { return callable != nullptr ? SavedCode::of(callable->module) : std::nullopt; });
    const auto [text, arrays] =
        unlocked([&] { return store_text(graph, code ? code->weights : std::vector<Array>()); });
    return py::make_tuple(py::bytes(text), py::bytes(code ? code->bytes : ""), as_bytes(arrays));
  });
  module.def("restore_graph", [](const std::string& text, const std::vector<py::array>& views) {
    const StoredText stored{text, borrow(views)};
    return unlocked([&] { return restore_graph(stored); });
  });
  module.def("unpack_weights", &unpack_weights, py::call_guard<Interruptible>());
  module.def("restore_code", [](const std::string& bytes, const std::vector<py::array>& views,
                                const std::vector<std::string>& donated, bool has_default_threads) {
    const SavedCode saved{bytes, borrow(views)};
    return Callable(unlocked([&] { return saved.restore(has_default_threads); }), donated);
  });
}

}  // namespace plait::python
