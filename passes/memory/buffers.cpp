#include "memory/buffers.h"

#include "plait/ir/rewrite.h"

namespace plait {

std::vector<Expr> loads_in(const Nest& nest) {
  std::vector<Expr> loads = find_all(nest.value, ExprKind::Load);
  visit(nest.target.offset, [&](const Expr& node) {
    if (node->kind == ExprKind::Load) loads.push_back(node);
  });
  return loads;
}

GroupedProgram replace_buffers(GroupedProgram program,
                               const std::function<Buffer(const Buffer&)>& replacement) {
  const ExprRewriter redirect = [&](const Expr& node) {
    return node->buffer ? load(replacement(node->buffer), node->indices[0]) : node;
  };
  for (Group& group : program.groups) {
    for (Nest& nest : group.nests) {
      nest.target = {replacement(nest.target.buffer), rewrite(nest.target.offset, redirect)};
      nest.value = rewrite(nest.value, redirect);
    }
  }
  for (std::vector<Port>* ports : {&program.inputs, &program.outputs}) {
    for (Port& port : *ports) port.place.buffer = replacement(port.place.buffer);
  }
  return program;
}

}  // namespace plait
