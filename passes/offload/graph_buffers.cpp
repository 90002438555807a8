#include "offload/graph_buffers.h"

#include "plait/ir/rewrite.h"

namespace plait::accelerator {

Buffer GraphBuffers::buffer_of(const Tensor& tensor) {
  Buffer& buffer = buffers_[tensor];
  if (buffer) return buffer;
  // The layout of an input, or of another call's result, is not the caller's to choose.
  const Space space = tensor->body ? Space::Arena : Space::Input;
  buffer = tensor->kind == TensorKind::Constant
               ? constant_buffer(tensor->name, tensor->data)
               : make_buffer(tensor->name, tensor->dtype, tensor->size(), space);
  tensors_[buffer] = tensor;
  return buffer;
}

Tensor GraphBuffers::tensor_in(const Buffer& buffer) {
  Tensor& tensor = tensors_[buffer];
  if (!tensor) tensor = constant(buffer->name, buffer->data);
  return tensor;
}

Expr GraphBuffers::with_loads(const Expr& value) {
  return rewrite(value, [&](const Expr& node) {
    if (!node->tensor) return node;
    return load(buffer_of(node->tensor), flatten(node->indices, node->tensor->shape));
  });
}

Expr GraphBuffers::with_reads(const Expr& value) {
  return rewrite(value, [&](const Expr& node) {
    if (!node->buffer) return node;
    const Tensor source = tensor_in(node->buffer);
    return read(source, unflatten(node->indices[0], source->shape));
  });
}

Buffer GraphBuffers::materialize(const std::string& name, const View& view) {
  return buffer_of(compute(name, view.axes, view.element, {"layout"}));
}

}  // namespace plait::accelerator
