// Turns each group into a call of a kernel whose parameters are just the ranges that it touches.
//
//   for i in 0..8 { y[i + 24] = x[i] }   =>   kernel(in0[8], out0[8]), called with (x, y + 24)
//
// Groups that then read alike share one kernel, and the ranges are what the arena is planned from.
#include <algorithm>
#include <map>
#include <unordered_map>

#include <ranges>
#include "plait/ir/text.h"
#include "plait/passes/copies.h"
#include "plait/passes/loops.h"

namespace plait {
namespace {

// Whether each access is to one fixed vector, so that the generator may keep most in registers.
bool is_tile(const Stmt& allocation) {
  VarSet lanes;
  visit(allocation, [&](const Stmt& stmt) {
    if (stmt->loop == LoopKind::Vector) insert_all(lanes, {stmt->var});
  });
  bool is_fixed = true;
  visit_accesses(allocation, [&](const Address& address, bool) {
    const Index& offset = address.offset;
    is_fixed &= address.buffer != allocation->buffer ||
                contains(lanes, (offset - offset.constant()).as_var());
  });
  return is_fixed;
}

// What cannot fit in registers, or is pointed to, is working memory, which belongs in the arena,
// not on the stack. Allocations that follow each other take turns in one buffer.
class ScratchMaker {
 public:
  ScratchMaker(const Stmt& body, const Machine& machine)
      : register_bytes_(int64_t{machine.vector_registers} * std::max(machine.vector_bytes, 8)),
        invoked_(invoked_buffers(body)),
        is_parallel_(uses_threads(body)) {
    measure(body, 0);
  }

  Stmt with_scratch_in_arena(const Stmt& body, Kernel& kernel, int threads) {
    for (auto& [key, scratch] : scratches_) {
      const bool is_for_each_thread = is_parallel_ && !key.is_shared;
      if (is_for_each_thread && kernel.worker.extent() == 1) kernel.worker = Var("worker", threads);
      // Threads do not share a cache line.
      const int64_t share =
          round_up(scratch.bytes, is_parallel_ ? kAlignment : 1) / byte_size(key.dtype);
      scratch.start = {make_buffer("scratch", key.dtype, share * (is_for_each_thread ? threads : 1),
                                   Space::Arena),
                       is_for_each_thread ? Index(kernel.worker) * share : 0};
    }
    return scratches_.empty() ? body : moved(body);
  }

 private:
  struct Key {
    int64_t depth;
    DType dtype;
    bool is_shared;  // By the threads.
    bool is_large;   // So that what is stored there counts as a copy.
    uint64_t owner;  // A device may go on using its own.
    auto operator<=>(const Key&) const = default;
  };
  struct Scratch {
    int64_t bytes = 0;
    Address start;
  };

  void measure(const Stmt& stmt, int64_t depth) {
    if (stmt->kind == StmtKind::Allocate) {
      const Buffer& local = stmt->buffer;
      const bool is_shared = is_parallel_ && uses_threads(stmt);
      const bool is_invoked = invoked_.contains(local);
      if (is_shared || is_invoked || (local->bytes() > register_bytes_ && !is_tile(stmt))) {
        Scratch& scratch =
            scratches_[{depth++, local->dtype, is_shared, local->bytes() > kMaxScratchBytes,
                        is_invoked ? local->id : 0}];
        scratch.bytes = std::max(scratch.bytes, local->bytes());
        homes_[stmt] = &scratch;
      }
    }
    for (const Stmt& child : stmt->children) measure(child, depth);
  }

  Stmt moved(const Stmt& stmt) const {
    std::vector<Stmt> children;
    children.reserve(stmt->children.size());
    for (const Stmt& child : stmt->children) children.push_back(moved(child));
    const auto home = homes_.find(stmt);
    if (home == homes_.end()) return rebuild(stmt, children);
    const Address& start = home->second->start;
    return redirect(children[0], [&](const Address& address) {
      return address.buffer == stmt->buffer ? Address{start.buffer, start.offset + address.offset}
                                            : address;
    });
  }

  int64_t register_bytes_;
  std::unordered_map<Buffer, int64_t> invoked_;
  bool is_parallel_;
  std::map<Key, Scratch> scratches_;
  std::unordered_map<Stmt, const Scratch*> homes_;
};

struct Touched {
  Buffer buffer;
  Interval range;
  bool is_written = false;
};

std::vector<Touched> find_touched(const Stmt& body) {
  std::vector<Touched> touched;
  std::unordered_map<Buffer, size_t> positions;
  visit_accesses(body, [&](const Address& address, bool is_store) {
    if (address.buffer->space == Space::Local) return;
    const int64_t last = address.buffer->size - 1;
    const Interval range{std::clamp<int64_t>(address.offset.range().min, 0, last),
                         std::clamp<int64_t>(address.offset.range().max, 0, last)};
    const auto [position, is_new] = positions.try_emplace(address.buffer, touched.size());
    if (is_new) touched.push_back({address.buffer, range});
    Touched& entry = touched[position->second];
    entry.range = {std::min(entry.range.min, range.min), std::max(entry.range.max, range.max)};
    entry.is_written |= is_store;
  });
  return touched;
}

// A size past its bound makes the kernel fail.
Stmt with_sizes_loaded(Stmt body, const SizeTable& table) {
  if (table.empty()) return body;
  VarSet used;
  visit(body, [&](const Stmt& stmt) {
    for (const Index* index : {&stmt->begin, &stmt->end, &stmt->index})
      insert_all(used, index->sizes());
    for (const Index& condition : stmt->conditions) insert_all(used, condition.sizes());
    if (stmt->value) insert_all(used, stmt->value->sizes);
  });
  for (const Var& size : std::views::reverse(used)) {
    const auto slot = static_cast<int64_t>(table.slot_of(size));
    body = let(size, to_index(load(table.buffer, slot), size.extent()), body);
  }
  return body;
}

Buffer parameter_for(const Touched& touched, size_t position) {
  const bool is_constant = touched.buffer->space == Space::Constant;
  Space space = touched.is_written ? Space::Output : Space::Input;
  const char* role = touched.is_written ? "out" : "in";
  if (is_constant) {
    space = Space::Constant;
    role = "weights";
  }
  return make_buffer(role + std::to_string(position), touched.buffer->dtype,
                     touched.range.max - touched.range.min + 1, space);
}

}  // namespace

Program outline_kernels(const std::vector<LoweredGroup>& groups, const Machine& machine,
                        int threads, const SizeTable& sizes) {
  Program program{.sizes = sizes};
  std::unordered_map<std::string, size_t> kernels_by_text;
  for (const LoweredGroup& group : groups) {
    Kernel kernel{.name = "kernel"};
    Call call{.tensor = group.tensor, .ops = group.ops};
    const Stmt body = with_sizes_loaded(
        ScratchMaker(group.body, machine).with_scratch_in_arena(group.body, kernel, threads),
        sizes);
    std::unordered_map<Buffer, size_t> positions;
    for (const Touched& touched : find_touched(body)) {
      positions[touched.buffer] = call.arguments.size();
      kernel.parameters.push_back(parameter_for(touched, call.arguments.size()));
      call.arguments.push_back({touched.buffer, touched.range.min});
    }
    kernel.body = redirect(body, [&](const Address& address) {
      if (address.buffer->space == Space::Local) return address;
      const size_t position = positions.at(address.buffer);
      return Address{kernel.parameters[position], address.offset - call.arguments[position].offset};
    });

    const auto [known, is_new] =
        kernels_by_text.try_emplace(to_nameless_string(kernel), program.kernels.size());
    call.kernel = known->second;
    program.calls.push_back(std::move(call));
    if (!is_new) continue;
    kernel.name += std::to_string(program.kernels.size());
    program.kernels.push_back(std::move(kernel));
  }
  return program;
}

}  // namespace plait
