#include "layout/estimate.h"

#include "plait/ir/rewrite.h"
#include "schedule/tile.h"

namespace plait {

double estimate_layer(const Tensor& layer, const Expr& body, const Place& target,
                      const Layouts& layouts, const ScheduleOptions& options) {
  const Expr value = rewrite(body, [&](const Expr& node) {
    if (node->kind != ExprKind::Read) return node;
    const Tensor& source = node->tensor;
    const Address address = laid_out(source, layouts).at(node->indices);
    const bool is_weights = source->kind == TensorKind::Constant;
    return load(is_weights ? constant_buffer(source->name, source->data) : address.buffer,
                address.offset);
  });
  const Nest whole{layer->axes, target.at(as_indices(layer->axes)), value};
  const VectorDot dot = options.machine.vector_dot;
  const GroupedProgram split = split_domains({.groups = {{.nests = {whole}}}});
  double cycles = 0;
  for (const Nest& nest : split.groups[0].nests)
    cycles += choose_tile(Pattern(form_stages(nest, dot), dot), options).cycles;
  return cycles;
}

double estimate_copy(const Tensor& copy, bool transposes, const Machine& machine) {
  // Squares of any type are 16 elements wide at most.
  const double lanes = std::min(16, machine.vector_bytes / byte_size(copy->dtype));
  const auto bytes = static_cast<double>(copy->bytes());
  const double moves = static_cast<double>(copy->size()) / lanes * (transposes ? 5 : 2);
  const bool is_in_cache = 2 * copy->bytes() <= machine.caches.l2_bytes;
  return machine.costs.task + moves +
         (is_in_cache ? 0 : bytes / (2 * machine.costs.memory_bytes_in_cycle));
}

}  // namespace plait
