#include "calls.h"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <span>

#include "dlpack.h"
#include "gil.h"
#include "plait/ir/error.h"

namespace plait::python {
namespace {

std::vector<Slot> slots_for(const std::vector<Port>& ports, const char* role,
                            const std::vector<std::string>& donated = {}) {
  std::vector<Slot> slots;
  slots.reserve(ports.size());
  for (const Port& port : ports) {
    const bool is_donated = std::ranges::count(donated, port.name) > 0;
    slots.push_back({fmt::format("{}{} '{}'", is_donated ? "donated " : "", role, port.name),
                     to_numpy(port.dtype), port.shape, port.bytes(), is_donated, port.alignment,
                     !port.free_dims.empty()});
  }
  return slots;
}

py::array view_of_port(py::handle source, const Slot& slot, bool is_written) {
  py::array view = view_for(source, slot);
  return is_written ? with_write_access(source, std::move(view)) : std::move(view);
}

// Every donation is checked, used or not, so that what is accepted does not depend on the passes.
void check_donations(std::span<const py::array> arrays, const std::vector<Slot>& slots) {
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i].is_donated) continue;
    require_dense(arrays[i], slots[i]);
    require_writable(arrays[i], slots[i]);
    for (size_t j = 0; j < slots.size(); ++j) {
      if (j == i || !overlap(arrays[i], arrays[j])) continue;
      fail(ErrorKind::Value,
           "{}: received an array that overlaps {}, expected memory of its own, since a run may "
           "overwrite it",
           slots[i].label, slots[j].label);
    }
  }
}

RunSizes measure(const Module& module, std::span<const py::array> arrays) {
  if (module.sizes().empty()) return {module.sizes(), {}, {}};
  std::vector<Shape> shapes;
  for (const py::array& array : arrays)
    shapes.emplace_back(array.shape(), array.shape() + array.ndim());
  return {module.sizes(), module.inputs(), shapes};
}

const void* address_of(const Alias& alias, std::span<const void* const> inputs) {
  return static_cast<const std::byte*>(inputs[alias.input]) + alias.byte_offset;
}

[[noreturn]] void refuse_overlap(const Callable& callable, size_t output, const Slot& other) {
  std::string expected = "memory of its own";
  if (const std::optional<Alias>& alias = callable.module.alias(output)) {
    expected += fmt::format(", or that of {} from byte {} on", callable.inputs[alias->input].label,
                            alias->byte_offset);
  }
  fail(ErrorKind::Value, "{}: received an array that overlaps {}, expected {}",
       callable.outputs[output].label, other.label, expected);
}

}  // namespace

Callable::Callable(Module compiled, const std::vector<std::string>& donated)
    : module(std::move(compiled)),
      inputs(slots_for(module.inputs(), "input", donated)),
      outputs(slots_for(module.outputs(), "output")) {}

py::tuple Callable::run(const py::tuple& arguments, std::span<double> seconds) const {
  Variables discarded(module);
  return run(arguments, discarded, seconds);
}

py::tuple Callable::run(const py::tuple& arguments, Variables& state,
                        std::span<double> seconds) const {
  ensure(arguments.size() == inputs.size(), "a call has an argument for each input");

  std::array<std::byte, 1024> stack;  // Holds the three lists, unless there are dozens of ports.
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<py::array> arrays(&memory);
  std::pmr::vector<const void*> sources(inputs.size() + module.state().size(), &memory);
  std::pmr::vector<void*> destinations(outputs.size() + module.state().size(), &memory);

  arrays.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    arrays.push_back(view_of_port(arguments[i], inputs[i], inputs[i].is_donated));
  }
  RunSizes sizes = measure(module, arrays);
  check_donations(arrays, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    arrays[i] = make_dense(std::move(arrays[i]), inputs[i]);
    sources[i] = arrays[i].data();
  }
  const py::tuple results(outputs.size());
  std::vector<size_t> undecided;  // The outputs whose shapes the run computes.
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Slot& slot = outputs[i];
    const std::optional<Alias>& alias = module.alias(i);
    const auto allocate = [&] {
      if (!slot.is_free) return allocate_output(slot);
      const Dims& dims = module.outputs()[i].free_dims;
      if (sizes.knows(dims)) return allocate_output(slot.with_shape(sizes.shape_of(dims)));
      undecided.push_back(i);
      return allocate_room(slot.with_shape(sizes.shape_of(dims)));
    };
    // A view takes its base's flags, so it is read-only if the input is.
    py::array array =
        alias ? py::array(slot.dtype, slot.shape, address_of(*alias, sources), arrays[alias->input])
              : allocate();
    destinations[i] = const_cast<void*>(array.data());
    results[i] = std::move(array);
  }
  {
    const Unlocked unlocked;
    state.run(sources, destinations, sizes, seconds);
  }
  for (const size_t i : undecided)
    results[i] =
        cut_to(results[i].cast<py::array>(), sizes.shape_of(module.outputs()[i].free_dims));
  return results;
}

Binding::Binding(const Callable& callable, const py::tuple& inputs, const py::tuple& outputs)
    : state_(callable.module), sizes_(callable.module.sizes(), {}, {}) {
  ensure(inputs.size() == callable.inputs.size() && outputs.size() == callable.outputs.size(),
         "a binding has a buffer for each port");
  const auto pin = [&](py::handle source, const Slot& slot, bool is_written) {
    const py::array array = pinned_.emplace_back(view_of_port(source, slot, is_written));
    require_dense(array, slot);
    return array;
  };

  // An output that is at its Alias is part of an input. Any other must be apart from all of these.
  std::vector<std::pair<py::array, const Slot*>> occupied;
  for (const Slot& slot : callable.inputs) {
    const py::array array = pin(inputs[inputs_.size()], slot, slot.is_donated);
    inputs_.push_back(array.data());
    occupied.emplace_back(array, &slot);
  }
  sizes_ = measure(callable.module, pinned_);
  check_donations(pinned_, callable.inputs);

  for (size_t i = 0; i < outputs.size(); ++i) {
    const Slot& slot = callable.outputs[i];
    const Dims dims = callable.module.outputs()[i].dims();
    if (!sizes_.knows(dims)) {
      fail(ErrorKind::Unsupported,
           "{}: its shape {} depends on the data, so only a call can allocate it", slot.label,
           to_string(dims));
    }
    const py::array array = pin(outputs[i], slot.with_shape(sizes_.shape_of(dims)), true);
    outputs_.push_back(const_cast<void*>(array.data()));
    const std::optional<Alias>& alias = callable.module.alias(i);
    if (alias && array.data() == address_of(*alias, inputs_)) {
      if (callable.inputs[alias->input].is_donated) require_writable(array, slot);
      continue;
    }
    require_writable(array, slot);
    for (const auto& [other, other_slot] : occupied) {
      if (overlap(array, other)) refuse_overlap(callable, i, *other_slot);
    }
    occupied.emplace_back(array, &slot);
  }

  inputs_.resize(inputs_.size() + callable.module.state().size());
  outputs_.resize(outputs_.size() + callable.module.state().size());
}

}  // namespace plait::python
