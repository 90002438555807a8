// Lets a kernel write over an operand that nothing needs afterwards.
//
//   b[i] = a[i] + 1, the last use of a   =>   a[i] = a[i] + 1
//
// Each element must be read only where it is about to be written, so the order of the loops, and
// of the threads, cannot matter. The copy that starts an Update is such a kernel, and so vanishes.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "memory/buffers.h"

namespace plait {
namespace {

class Reuser {
 public:
  Reuser(const GroupedProgram& program, const std::vector<std::string>& donated) {
    for (size_t time = 0; time < program.groups.size(); ++time) {
      for (const Buffer& buffer : buffers_in(program.groups[time])) {
        first_use_.try_emplace(buffer, time);
        last_use_[buffer] = time;
      }
    }
    for (const Port& output : program.outputs)
      last_use_[output.place.buffer] = program.groups.size();
    for (const Port& input : program.inputs) {
      if (std::ranges::count(donated, input.name) > 0) donated_.insert(input.place.buffer);
      if (input.place.buffer->space == Space::Arena) arena_inputs_.insert(input.place.buffer);
    }
  }

  void consider(const Nest& nest, size_t time) {
    const Buffer& result = nest.target.buffer;
    if (result->space == Space::Input || first_use_.at(result) != time || nest.is_ordered ||
        element_count(extents_of(nest.axes)) != result->size) {
      return;
    }
    const std::vector<Expr> loads = loads_in(nest);
    std::unordered_set<Buffer> read_elsewhere;
    for (const Expr& load : loads) {
      if (load->indices[0] != nest.target.offset) read_elsewhere.insert(load->buffer);
    }
    Buffer chosen;
    for (const Expr& load : loads) {
      const Buffer& operand = load->buffer;
      if (last_use_.at(operand) != time || read_elsewhere.contains(operand) ||
          operand->dtype != result->dtype || operand->size != result->size) {
        continue;
      }
      // The caller writes such an input at its offset, so it cannot move into hidden state.
      if (result->space == Space::Output && arena_inputs_.contains(resolve(operand))) continue;
      if (donated_.contains(resolve(operand))) chosen = operand;
      if (!chosen && resolve(operand)->space == Space::Arena) chosen = operand;
    }
    if (!chosen) return;
    // The caller's memory is the one that must keep its identity.
    const Buffer shared = resolve(chosen);
    if (shared->space == Space::Arena && result->space == Space::Output) {
      replacements_[shared] = result;
    } else {
      replacements_[result] = shared;
    }
  }

  Buffer resolve(Buffer buffer) const {
    for (auto next = replacements_.find(buffer); next != replacements_.end();
         next = replacements_.find(buffer)) {
      buffer = next->second;
    }
    return buffer;
  }

 private:
  std::unordered_map<Buffer, size_t> first_use_, last_use_;
  std::unordered_set<Buffer> donated_, arena_inputs_;
  std::unordered_map<Buffer, Buffer> replacements_;
};

}  // namespace

GroupedProgram reuse_inputs(GroupedProgram program, const std::vector<std::string>& donated) {
  Reuser reuser(program, donated);
  for (size_t time = 0; time < program.groups.size(); ++time) {
    const std::vector<Nest>& nests = program.groups[time].nests;
    if (nests.size() == 1) reuser.consider(nests[0], time);
  }
  return replace_buffers(std::move(program),
                         [&](const Buffer& buffer) { return reuser.resolve(buffer); });
}

}  // namespace plait
