#include "variables.h"
#include <algorithm>

namespace plait::python {

namespace {

// Both are row-major, each in a shape that holds `live`.
void copy_part(const std::byte* from, const Shape& outer, std::byte* to, const Shape& other,
               std::span<const int64_t> live, int64_t element_bytes) {
  if (live.size() <= 1) {
    std::copy_n(from, (live.empty() ? 1 : live[0]) * element_bytes, to);
    return;
  }
  const Shape rows(outer.begin() + 1, outer.end()), other_rows(other.begin() + 1, other.end());
  for (int64_t i = 0; i < live[0]; ++i) {
    copy_part(from + (i * element_count(rows) * element_bytes), rows,
              to + (i * element_count(other_rows) * element_bytes), other_rows, live.subspan(1),
              element_bytes);
  }
}

}  // namespace

Variables::Variables(Module module) : module_(std::move(module)) {
  for (const Port& now : module_.state()) {
    const Port& next = module_.next_state()[copies_.size()];
    const Shape& room = now.bytes() >= next.bytes() ? now.shape : next.shape;
    const Array first = Array::allocate(now.dtype, room);
    copies_.push_back({first, now.is_appended ? first : Array::allocate(now.dtype, room)});
    shapes_.push_back(now.shape);
  }
}

void Variables::run(std::span<const void*> inputs, std::span<void*> outputs, RunSizes& sizes,
                    std::span<double> seconds) {
  const std::span<const Port> ports = module_.next_state();
  for (size_t i = 0; i < copies_.size(); ++i) {
    const auto& [now, next] = copies_[i];
    const Array& initial = module_.initial_state()[i];
    const bool is_single = ports[i].is_appended;
    if (is_initial_ && is_single) std::copy_n(initial.data.get(), initial.bytes(), now.data.get());
    inputs.last(copies_.size())[i] = (is_initial_ && !is_single ? initial : now).data.get();
    outputs.last(copies_.size())[i] = next.data.get();
  }
  module_.run(inputs, outputs, sizes, seconds);
  for (size_t i = 0; i < copies_.size(); ++i) {
    std::swap(copies_[i][0].data, copies_[i][1].data);
    const Dims& dims = ports[i].free_dims;
    if (dims.empty()) continue;
    // A decoder has dozens of one shape.
    if (i > 0 && dims == ports[i - 1].free_dims) {
      shapes_[i] = shapes_[i - 1];
    } else {
      shapes_[i] = sizes.shape_of(dims);
    }
  }
  is_initial_ = false;
}

void Variables::move_to(Module other) {
  Variables moved(std::move(other));
  const std::vector<Port>& ports = module_.state();
  for (size_t i = 0; i < moved.copies_.size() && !is_initial_; ++i) {
    const Port& port = moved.module_.state()[i];
    const Array& target = moved.copies_[i][0];
    const size_t old = std::ranges::find(ports, port.name, &Port::name) - ports.begin();
    if (old == ports.size()) {
      const Array& initial = moved.module_.initial_state()[i];
      std::copy_n(initial.data.get(), initial.bytes(), target.data.get());
      continue;
    }
    const Shape& live = moved.shapes_[i] = shapes_[old];
    const Dims dims = port.dims();
    const auto suits = [](const Index& length, int64_t extent) {
      return length.has_sizes() || length == extent;
    };
    if (!std::ranges::equal(dims, live, suits) || element_count(live) > target.size()) {
      fail(ErrorKind::Value, "the state '{}' has the shape {}, expected {} until it is reset",
           port.name, to_string(live), to_string(dims));
    }
    copy_part(copies_[old][0].data.get(), ports[old].is_appended ? ports[old].shape : live,
              target.data.get(), port.is_appended ? port.shape : live, live, byte_size(port.dtype));
  }
  moved.is_initial_ = is_initial_;
  *this = std::move(moved);
}

}  // namespace plait::python
