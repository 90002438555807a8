#include "plait/driver/run_sizes.h"

#include <fmt/format.h>

#include <algorithm>

#include "plait/ir/rewrite.h"

namespace plait {
namespace {

constexpr int64_t kUnknown = INT64_MIN;

[[noreturn]] void refuse_shape(const Port& port, const Shape& shape,
                               const std::string& reason = "") {
  fail(ErrorKind::Value, "input '{}': received shape {}, expected {}{}", port.name,
       to_string(shape), to_string(port.dims()), reason);
}

}  // namespace

RunSizes::RunSizes(const SizeTable& table, std::span<const Port> inputs,
                   std::span<const Shape> shapes)
    : table_(&table), values_(table.empty() ? 0 : table.buffer->size, kUnknown) {
  std::vector<const Port*> givers(table.given);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Dims& dims = inputs[i].free_dims;
    if (dims.empty() ? shapes[i] != inputs[i].shape : shapes[i].size() != dims.size())
      refuse_shape(inputs[i], shapes[i]);
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const std::span<const Term> terms = dims[axis].terms();
      const bool is_size = terms.size() == 1 && terms[0].coefficient == 1 && terms[0].atom->size &&
                           dims[axis].constant() == 0;
      if (!is_size) continue;
      const Var& size = terms[0].atom->size;
      const size_t slot = table.slot_of(size);
      if (givers[slot] != nullptr && values_[slot] != shapes[i][axis]) {
        refuse_shape(inputs[i], shapes[i],
                     fmt::format(", where '{}' is {} as in input '{}'", size.name(), values_[slot],
                                 givers[slot]->name));
      }
      givers[slot] = &inputs[i];
      values_[slot] = shapes[i][axis];
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Dims& dims = inputs[i].free_dims;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (value_of(dims[axis]) != shapes[i][axis]) refuse_shape(inputs[i], shapes[i]);
    }
  }
  for (size_t slot = 0; slot < table.given; ++slot) {
    if (values_[slot] >= table.sizes[slot].extent())
      throw BoundError(table.sizes[slot], values_[slot]);
  }
  // Outputs are allocated before the run has checked anything.
  blame();
}

void RunSizes::set_draw_number(int64_t number) {
  for (size_t slot = 0; slot < table_->given; ++slot) {
    const Var& size = table_->sizes[slot];
    if (size.name() == draw_number().name()) values_[slot] = floor_mod(number, size.extent());
  }
}

bool RunSizes::knows(const Index& index) const {
  return std::ranges::none_of(
      index.sizes(), [&](const Var& size) { return values_[table_->slot_of(size)] == kUnknown; });
}

bool RunSizes::knows(const Dims& dims) const {
  return std::ranges::all_of(dims, [&](const Index& length) { return knows(length); });
}

int64_t RunSizes::value_of(const Index& index) const {
  return evaluate(index, [&](const Var& size) { return values_[table_->slot_of(size)]; });
}

Shape RunSizes::shape_of(const Dims& dims) const {
  Shape shape;
  shape.reserve(dims.size());
  for (const Index& length : dims) {
    if (knows(length)) {
      shape.push_back(value_of(length));
      continue;
    }
    Substitution known;
    for (const Var& size : length.sizes()) {
      if (knows(size)) known.emplace_back(size, value_of(size));
    }
    shape.push_back(std::max<int64_t>(substitute(length, known).range().max, 0));
  }
  return shape;
}

void RunSizes::blame() const {
  for (size_t slot = table_->given; slot < table_->sizes.size(); ++slot) {
    const Var& size = table_->sizes[slot];
    const std::optional<Index>& most = size.size()->most;
    if (most && knows(*most) && values_[slot] > std::max<int64_t>(value_of(*most), 0)) {
      fail(ErrorKind::Value, "the size '{}' is {}, expected at most {}", size.name(), values_[slot],
           value_of(*most));
    }
    if (values_[slot] >= size.extent()) throw BoundError(size, values_[slot]);
    if (values_[slot] < 0 && values_[slot] != kUnknown) {
      fail(ErrorKind::Value, "the size '{}' is {}, expected 0 or more", size.name(), values_[slot]);
    }
  }
  for (const auto& [condition, op, wanted] : table_->requirements) {
    if (!knows(condition) || value_of(condition) >= 0) continue;
    std::vector<std::string> received;
    for (const Var& size : condition.sizes())
      received.push_back(fmt::format("{} = {}", size.name(), value_of(size)));
    fail(ErrorKind::Size, "{}: received {}, expected {}", op,
         received.empty() ? "any sizes within the bounds"
                          : fmt::to_string(fmt::join(received, ", ")),
         wanted);
  }
}

void RunSizes::forget_computed() {
  std::fill(values_.begin() + static_cast<int64_t>(table_->given), values_.end(), kUnknown);
}

}  // namespace plait
