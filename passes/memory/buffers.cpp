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

std::vector<Buffer> buffers_in(const Group& group) {
  std::vector<Buffer> buffers;
  if (group.body) {
    visit_accesses(group.body, [&](const Address& used, bool) { buffers.push_back(used.buffer); });
  }
  for (const Nest& nest : group.nests) {
    buffers.push_back(nest.target.buffer);
    for (const Expr& load : loads_in(nest)) buffers.push_back(load->buffer);
  }
  return buffers;
}

GroupedProgram replace_buffers(GroupedProgram program,
                               const std::function<Buffer(const Buffer&)>& replacement) {
  const ExprRewriter on_loads = [&](const Expr& node) {
    return node->buffer ? load(replacement(node->buffer), node->indices[0]) : node;
  };
  for (Group& group : program.groups) {
    if (group.body) {
      group.body = redirect(group.body, [&](const Address& address) {
        return Address{replacement(address.buffer), address.offset};
      });
    }
    for (Nest& nest : group.nests) {
      nest.target = {replacement(nest.target.buffer), rewrite(nest.target.offset, on_loads)};
      nest.value = rewrite(nest.value, on_loads);
    }
  }
  for (std::vector<Port>* ports : {&program.inputs, &program.outputs}) {
    for (Port& port : *ports) port.place.buffer = replacement(port.place.buffer);
  }
  return program;
}

}  // namespace plait
