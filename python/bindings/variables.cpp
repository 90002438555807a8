#include "variables.h"

namespace plait::python {

Variables::Variables(Module module) : module_(std::move(module)) {
  for (const Port& port : module_.state()) {
    copies_.push_back(
        {Array::allocate(port.dtype, port.shape), Array::allocate(port.dtype, port.shape)});
  }
}

void Variables::run(std::span<const void*> inputs, std::span<void*> outputs,
                    std::span<double> seconds) {
  for (size_t i = 0; i < copies_.size(); ++i) {
    const auto& [now, next] = copies_[i];
    inputs.last(copies_.size())[i] = (is_initial_ ? module_.initial_state()[i] : now).data.get();
    outputs.last(copies_.size())[i] = next.data.get();
  }
  module_.run(inputs, outputs, seconds);
  for (auto& [now, next] : copies_) std::swap(now.data, next.data);
  is_initial_ = false;
}

}  // namespace plait::python
