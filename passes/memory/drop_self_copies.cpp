// Removes what placement has already done.
//
//   c[i + 4] = c[i + 4]   =>   nothing
#include "plait/passes/nest.h"

namespace plait {

GroupedProgram drop_self_copies(GroupedProgram program) {
  for (Group& group : program.groups) {
    std::erase_if(group.nests, [](const Nest& nest) {
      return !nest.target.offset.is_checked() &&
             nest.value == load(nest.target.buffer, nest.target.offset);
    });
  }
  std::erase_if(program.groups,
                [](const Group& group) { return group.nests.empty() && !group.body; });
  return program;
}

}  // namespace plait
