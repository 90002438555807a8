// Lets a kernel write over an operand that nothing needs afterwards.
//
//   b[i] = a[i] + 1, the last use of a   =>   a[i] = a[i] + 1
//
// Each element must be read only where it is about to be written, so the order of the loops, and
// of the threads, cannot matter. The copy that starts an Update is such a kernel, and so vanishes.
// The earlier layers of a chain may read anywhere in the block that is about to be written.
#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "memory/buffers.h"

namespace plait {
namespace {

bool repeats(const Nest& nest) {
  return std::ranges::any_of(nest.scopes, [](const auto& scope) { return !!scope->var; });
}

// The groups, but a chain with no loop counts as one for each nest, since those finish in turn.
std::vector<Group> in_turns(const GroupedProgram& program) {
  std::vector<Group> turns;
  for (const Group& group : program.groups) {
    if (group.body || std::ranges::any_of(group.nests, repeats)) {
      turns.push_back(group);
      continue;
    }
    for (const Nest& nest : group.nests) turns.push_back({.nests = {nest}});
  }
  return turns;
}

// The loops over a chain's blocks. None if any is of another kind, in which order matters.
std::optional<std::vector<Var>> block_loops(const Nest& nest) {
  std::vector<Var> loops;
  for (const auto& scope : nest.scopes) {
    if (scope->value || scope->kind == LoopKind::Ordered || scope->kind == LoopKind::Wave)
      return std::nullopt;
    if (scope->var) loops.push_back(scope->var);
  }
  return loops;
}

// Whether two offsets cover the same elements in each iteration of `loops`.
bool is_same_block(const Index& one, const Index& other, const std::vector<Var>& loops) {
  const auto shape_of = [&](const Index& offset) {
    Index start = offset.constant();
    std::multiset<std::pair<int64_t, int64_t>> strides;
    for (const auto& [stride, atom] : offset.terms()) {
      if (contains(loops, atom->var)) {
        start = start + (Index(atom->var) * stride);
      } else {
        strides.emplace(stride, atom->var.extent());
      }
    }
    return std::pair(start, strides);
  };
  return one.is_affine() && other.is_affine() && shape_of(one) == shape_of(other);
}

// The buffers that `nests` read only where their result is about to be written, in order of use.
// None unless they write all of it.
std::vector<Buffer> read_in_step(const std::vector<Nest>& nests) {
  const Buffer& result = nests.back().target.buffer;
  std::vector<Buffer> buffers;
  std::unordered_set<Buffer> read_elsewhere;
  int64_t written = 0;
  const Nest* writer = nullptr;
  std::vector<Var> blocks;
  for (const Nest& nest : std::views::reverse(nests)) {
    const std::optional<std::vector<Var>> loops = block_loops(nest);
    if (!loops || nest.is_ordered) return {};
    if (nest.target.buffer == result) {
      writer = &nest;
      blocks = *loops;
      written += element_count(extents_of(nest.axes)) * element_count(extents_of(blocks));
    }
    for (const Expr& load : loads_in(nest)) {
      const Index& offset = load->indices[0];
      buffers.push_back(load->buffer);
      if (writer == &nest ? offset != nest.target.offset
                          : !is_same_block(offset, writer->target.offset, blocks))
        read_elsewhere.insert(load->buffer);
    }
  }
  std::erase_if(buffers, [&](const Buffer& buffer) { return read_elsewhere.contains(buffer); });
  return written == result->size ? buffers : std::vector<Buffer>();
}

class Reuser {
 public:
  Reuser(const GroupedProgram& program, const std::vector<Group>& turns,
         const std::vector<std::string>& donated) {
    for (size_t time = 0; time < turns.size(); ++time) {
      for (const Buffer& buffer : buffers_in(turns[time])) {
        first_use_.try_emplace(buffer, time);
        last_use_[buffer] = time;
      }
    }
    for (const Port& output : program.outputs) last_use_[output.place.buffer] = turns.size();
    for (const std::vector<Port>* ports : {&program.inputs, &program.outputs}) {
      for (const Port& port : *ports) {
        if (!port.free_dims.empty()) free_ports_.insert(port.place.buffer);
      }
    }
    for (const Port& input : program.inputs) {
      if (std::ranges::count(donated, input.name) > 0) donated_.insert(input.place.buffer);
      if (input.place.buffer->space == Space::Arena) arena_inputs_.insert(input.place.buffer);
    }
  }

  void consider(const std::vector<Nest>& nests, size_t time) {
    const Buffer& result = nests.back().target.buffer;
    if (result->space == Space::Input || result->space == Space::Local ||
        first_use_.at(result) != time || free_ports_.contains(result))
      return;
    Buffer chosen;
    for (const Buffer& operand : read_in_step(nests)) {
      if (last_use_.at(operand) != time || operand->dtype != result->dtype ||
          operand->size != result->size || free_ports_.contains(operand))
        continue;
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
  std::unordered_set<Buffer> free_ports_;  // The caller gives these less than their room.
  std::unordered_map<Buffer, Buffer> replacements_;
};

}  // namespace

GroupedProgram reuse_inputs(GroupedProgram program, const std::vector<std::string>& donated) {
  const std::vector<Group> turns = in_turns(program);
  Reuser reuser(program, turns, donated);
  for (size_t time = 0; time < turns.size(); ++time) {
    const std::vector<Nest>& nests = turns[time].nests;
    if (!nests.empty()) reuser.consider(nests, time);
  }
  return replace_buffers(std::move(program),
                         [&](const Buffer& buffer) { return reuser.resolve(buffer); });
}

}  // namespace plait
