#include <fmt/format.h>

#include <algorithm>

#include "memory/buffers.h"
#include "plait/ir/error.h"

namespace plait {
namespace {

void verify(const Nest& nest, const Group& group) {
  const auto require = [&](bool is_so, std::string_view fault, const std::string& name) {
    if (!is_so)
      throw InternalError(fmt::format("a nest of '{}' {} '{}'", group.tensor, fault, name));
  };
  std::vector<Var> bound;
  std::vector<Buffer> locals;
  const auto check_vars = [&](const VarSet& vars) {
    for (const Var& var : vars) require(contains(bound, var), "has no loop over", var.name());
  };
  for (const auto& scope : nest.scopes) {
    for (const Index& condition : scope->conditions) check_vars(condition.vars());
    if (scope->value) check_vars(scope->value->vars());
    if (scope->var) bound.push_back(scope->var);
    locals.insert(locals.end(), scope->locals.begin(), scope->locals.end());
  }
  bound.insert(bound.end(), nest.axes.begin(), nest.axes.end());
  check_vars(nest.value->vars);
  for (const Index& condition : nest.domain) check_vars(condition.vars());
  check_vars(nest.target.offset.vars());

  const Buffer& target = nest.target.buffer;
  require(target->space != Space::Constant, "stores to the constant", target->name);
  require(target->dtype == nest.value->dtype, "stores another type than that of", target->name);
  for (const Buffer& buffer : buffers_in({.nests = {nest}})) {
    require(buffer->space != Space::Local || std::ranges::count(locals, buffer) == 1,
            "is not inside one scope of", buffer->name);
  }
}

}  // namespace

void verify(const GroupedProgram& program) {
  for (const Group& group : program.groups) {
    for (const Nest& nest : group.nests) verify(nest, group);
  }
}

}  // namespace plait
