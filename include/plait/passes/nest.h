// Kernels before they have loops: what to store where, for every point of a domain.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/ir/program.h"
#include "plait/passes/placement.h"

namespace plait {

/// One level of what the nests of a chain or a scan have around them. Each part may be missing:
///
///   if conditions { for var kind (or: let var = value) { local buffers; first; ... } }
struct Scope {
  Conditions conditions;
  Var var;
  LoopKind kind = LoopKind::Serial;
  std::optional<Index> value;
  std::vector<Buffer> locals;
  std::optional<Index> end;  // Where a loop stops, if that has sizes.
  Stmt first;                // May be null. It runs before the nests.
};
/// Outermost first. Neighbouring nests are inside one copy of the scopes that they start with.
using Scopes = std::vector<std::shared_ptr<const Scope>>;

/// `target = value` for every value of `axes`. The value loads from buffers, and may hold a Reduce.
struct Nest {
  std::vector<Var> axes;
  Address target;
  Expr value;

  /// Whether two points may store to one address, so that the last in row-major order must win.
  bool is_ordered = false;
  Scopes scopes;
  std::string tensor;  // That it computes, where that is not its group's.
  /// Only the points that meet these exist. They have sizes, and no axis makes one easier to meet.
  Conditions domain;
};

/// `nest`, with a condition in its domain in the place of each axis's length.
Nest with_fixed_axes(Nest nest);

/// Nests that become one kernel. They run in turn if they have scopes, and are otherwise
/// independent.
struct Group {
  std::string tensor;
  std::vector<std::string> ops;
  std::vector<Nest> nests;
  /// An Extern's group has these loops, on the program's buffers, in place of nests.
  Stmt body;
  Tensor result;
  std::string schedule;  // The steps that placed its layers, as text.
};

struct GroupedProgram {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Group> groups;  // In the order that they run.
};

/// Throws InternalError for a variable or a Local buffer out of scope, or a store that cannot be.
void verify(const GroupedProgram& program);

/// Moves every load and store of the nests, and those in their scopes.
void redirect(std::vector<Nest>& nests, const std::function<Address(const Address&)>& redirection);

/// All but the last `variables` inputs and outputs, which are hidden state and outlive a run.
GroupedProgram move_ports_to_arena(GroupedProgram program, size_t variables);

/// `donated` names the inputs that may be overwritten.
GroupedProgram reuse_inputs(GroupedProgram program, const std::vector<std::string>& donated);

/// Required: afterwards a nest has at most one reduction.
GroupedProgram split_branches(GroupedProgram program);

GroupedProgram split_domains(GroupedProgram program);
GroupedProgram split_single_rows(GroupedProgram program);

/// Drops each nest that stores what its target already holds, and each group left with none.
GroupedProgram drop_self_copies(GroupedProgram program);

}  // namespace plait
