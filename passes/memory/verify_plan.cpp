// Replays the calls over a map of who last used each byte of the arena. A buffer that comes back to
// bytes of its own must find that no other buffer has used them since.
#include <map>

#include "plait/ir/error.h"
#include "plait/passes/memory.h"

namespace plait {
namespace {

// A value for each address, constant between neighbouring keys.
template <class Value>
class ByteMap {
 public:
  /// Calls `visit(begin, end, value)` on each stretch of [begin, end); it may change the value.
  template <class Visitor>
  void for_each(int64_t begin, int64_t end, const Visitor& visit) {
    const auto last = cut(end);
    for (auto cell = cut(begin); cell != last; ++cell) {
      visit(cell->first, std::next(cell)->first, cell->second);
    }
  }

  void assign(int64_t begin, int64_t end, const Value& value) {
    const auto last = cut(end);
    const auto first = cut(begin);
    first->second = value;
    cells_.erase(std::next(first), last);
  }

 private:
  auto cut(int64_t address) {
    return cells_.try_emplace(address, std::prev(cells_.upper_bound(address))->second).first;
  }

  std::map<int64_t, Value> cells_{{0, Value()}};
};

struct Owner {
  Buffer buffer;
  size_t time = 0;
};

[[noreturn]] void reject(const Call& call, const Buffer& buffer, const Buffer& other) {
  throw InternalError(fmt::format("the call that makes '{}' needs bytes of '{}' that '{}' overlaps",
                                  call.tensor, buffer->name, other->name));
}

}  // namespace

void verify_plan(const Program& program) {
  ByteMap<Owner> owners;
  std::unordered_map<Buffer, ByteMap<bool>> used;
  for (size_t time = 0; time < program.calls.size(); ++time) {
    const Call& call = program.calls[time];
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const Buffer& buffer = call.arguments[i].buffer;
      if (buffer->space != Space::Arena) continue;
      const int64_t begin =
          program.arena_offsets.at(buffer) + (call.arguments[i].offset * byte_size(buffer->dtype));
      const int64_t end = begin + program.kernels[call.kernel].parameters[i]->bytes();
      ensure(begin >= 0 && end <= program.arena_bytes, "every argument is inside the arena");
      if (begin == end) continue;
      used[buffer].for_each(begin, end, [&](int64_t from, int64_t to, bool was_used) {
        owners.for_each(from, to, [&](int64_t, int64_t, const Owner& owner) {
          const bool is_foreign = owner.buffer && owner.buffer != buffer;
          if (is_foreign && (was_used || owner.time == time)) reject(call, buffer, owner.buffer);
        });
      });
      used[buffer].assign(begin, end, true);
      owners.assign(begin, end, {buffer, time});
    }
  }
}

}  // namespace plait
