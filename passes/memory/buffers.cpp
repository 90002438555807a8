#include "memory/buffers.h"

#include <unordered_map>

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

void redirect(std::vector<Nest>& nests, const std::function<Address(const Address&)>& redirection) {
  const ExprRewriter on_loads = [&](const Expr& node) {
    if (!node->buffer) return node;
    const auto [buffer, offset] = redirection({node->buffer, node->indices[0]});
    return load(buffer, offset);
  };
  std::unordered_map<Scopes::value_type, Scopes::value_type> twins;
  for (Nest& nest : nests) {
    nest.target = redirection({nest.target.buffer, rewrite(nest.target.offset, on_loads)});
    nest.value = rewrite(nest.value, on_loads);
    for (auto& scope : nest.scopes) {
      auto& twin = twins[scope];
      if (!twin) {
        Scope moved = *scope;
        for (Index& condition : moved.conditions) condition = rewrite(condition, on_loads);
        if (moved.first) moved.first = redirect(moved.first, redirection);
        twin = std::make_shared<const Scope>(std::move(moved));
      }
      scope = twin;
    }
  }
}

GroupedProgram replace_buffers(GroupedProgram program,
                               const std::function<Buffer(const Buffer&)>& replacement) {
  const auto redirection = [&](const Address& address) {
    return Address{replacement(address.buffer), address.offset};
  };
  for (Group& group : program.groups) {
    if (group.body) group.body = redirect(group.body, redirection);
    redirect(group.nests, redirection);
  }
  for (std::vector<Port>* ports : {&program.inputs, &program.outputs}) {
    for (Port& port : *ports) port.place.buffer = replacement(port.place.buffer);
  }
  return program;
}

}  // namespace plait
