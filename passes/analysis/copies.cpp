#include "plait/passes/copies.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "analysis/count_stores.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/placement.h"
#include "plait/passes/sizes.h"

namespace plait {
namespace {

// The Local buffers that only hold what was loaded from elsewhere, each with one such load.
using Relays = std::unordered_map<Buffer, Expr>;

// The load that `value` passes on unchanged on some side of its conditions, if no side computes.
Expr moved_load(const Expr& value, const Relays& relays) {
  Expr moved;
  std::set<Digest> seen;
  for (std::vector<Expr> sides{value}; !sides.empty();) {
    const Expr side = std::move(sides.back());
    sides.pop_back();
    if (side->kind == ExprKind::If) {
      if (!seen.insert(side->digest).second) continue;
      sides.insert(sides.end(), side->operands.rbegin(), side->operands.rend());
    } else if (side->kind == ExprKind::Load && side->buffer->space != Space::Local) {
      if (!moved) moved = side;
    } else if (const auto relay = relays.find(side->buffer);
               relay != relays.end() && relay->second) {
      if (!moved) moved = relay->second;
    } else if (side->kind != ExprKind::Literal) {
      return {};
    }
  }
  return moved;
}

struct Move {
  Buffer from, to;
  bool gathers = false, scatters = false;
  auto operator<=>(const Move& other) const {
    return std::tuple(from->id, to->id, gathers, scatters) <=>
           std::tuple(other.from->id, other.to->id, other.gathers, other.scatters);
  }
};

std::optional<Move> as_move(const Stmt& stmt, const Relays& relays) {
  if (stmt->kind != StmtKind::Store || stmt->combine || stmt->buffer->space == Space::Local)
    return {};
  const Expr source = moved_load(stmt->value, relays);
  if (!source) return {};
  return Move{source->buffer, stmt->buffer, source->indices[0].is_checked(),
              stmt->index.is_checked()};
}

std::map<Move, int64_t> count_moves(const Kernel& kernel) {
  Relays relays;
  visit(kernel.body, [&](const Stmt& stmt) {
    if (stmt->kind != StmtKind::Store || stmt->buffer->space != Space::Local) return;
    const Expr source = stmt->combine ? Expr() : moved_load(stmt->value, {});
    if (!relays.try_emplace(stmt->buffer, source).second && !source) relays[stmt->buffer] = {};
  });
  std::map<Move, int64_t> elements;
  count_stores(
      kernel, [&](const Stmt& store) { return as_move(store, relays).has_value(); },
      [&](const Stmt& store, int64_t times) { elements[as_move(store, relays).value()] += times; });
  return elements;
}

std::string reason_for(const Move& move, const Buffer& from, const Buffer& to, bool overwrites,
                       bool is_from_free_input,
                       const std::unordered_map<Buffer, int64_t>& invoked) {
  if (move.gathers)
    return fmt::format("its indices into '{}' are loaded from a tensor", from->name);
  if (move.scatters || overwrites)
    return fmt::format("'{}' is written over part of '{}'", from->name, to->name);
  if (invoked.contains(to) && to->space == Space::Arena) {
    return fmt::format("the accelerator reads another layout than that of '{}', which {}",
                       from->name,
                       from->space == Space::Input ? "is an input" : "could not be written in it");
  }
  if (invoked.contains(from) && from->space == Space::Arena) {
    return fmt::format("the accelerator writes '{}' in another layout than '{}' needs", from->name,
                       to->name);
  }
  if (to->space == Space::Arena) {
    return fmt::format("the view of '{}' was neither folded into its readers nor written in place",
                       from->name);
  }
  switch (from->space) {
    case Space::Input:
      if (is_from_free_input) {
        return fmt::format(
            "an output needs memory of its own, since the input '{}' has free dimensions",
            from->name);
      }
      return fmt::format(
          "an output needs memory of its own: it is not a contiguous part of the input '{}' by "
          "reshapes and slices alone, nor in its place by donation",
          from->name);
    case Space::Constant:
      return fmt::format("an output needs memory of its own, and '{}' is a constant", from->name);
    case Space::Output:
      return fmt::format("an output needs memory of its own, and '{}' is an output too",
                         from->name);
    default:
      return fmt::format(
          "an output needs memory of its own, and '{}' cannot be written straight into it",
          from->name);
  }
}

std::string reason_in_scan(const Buffer& from) {
  return fmt::format("a loop keeps its states and results side by side, and some come from '{}'",
                     from->name);
}

std::vector<Copy> find_moves(const Program& program) {
  std::vector<std::map<Move, int64_t>> moves;
  moves.reserve(program.kernels.size());
  for (const Kernel& kernel : program.kernels) moves.push_back(count_moves(kernel));

  std::unordered_map<Buffer, int> calls_using;
  for (const Call& call : program.calls) {
    for (const Argument& argument : call.arguments) ++calls_using[argument.buffer];
  }
  for (const Port& output : program.outputs) ++calls_using[output.place.buffer];  // The caller.

  const std::unordered_map<Buffer, int64_t> invoked = invoked_buffers(program);
  std::vector<Copy> copies;
  std::unordered_set<Buffer> filled;  // By one earlier call, so that a later store is an update.
  for (size_t position = 0; position < program.calls.size(); ++position) {
    const Call& call = program.calls[position];
    const std::vector<Buffer>& parameters = program.kernels[call.kernel].parameters;
    const auto actual = [&](const Buffer& parameter) {
      return call.arguments[std::ranges::find(parameters, parameter) - parameters.begin()].buffer;
    };
    const auto is_scratch = [&](const Buffer& buffer) {
      return buffer->space == Space::Arena && calls_using.at(buffer) == 1 &&
             buffer->bytes() <= kMaxScratchBytes * program.kernels[call.kernel].worker.extent();
    };
    const auto is_free_input = [&](const Buffer& buffer) {
      return std::ranges::any_of(program.inputs, [&](const Port& port) {
        return port.place.buffer == buffer && !port.free_dims.empty();
      });
    };
    const bool is_scan = !call.ops.empty() && call.ops.back() == "scan";
    for (const auto& [move, elements] : moves[call.kernel]) {
      const Buffer from = actual(move.from);
      const Buffer to = actual(move.to);
      // A tile that a primitive computed in scratch has yet to be stored.
      if (is_scratch(to) || (is_scratch(from) && invoked.contains(from))) continue;
      if (to == program.sizes.buffer) continue;
      const bool overwrites = to->space == Space::Input || filled.contains(to);
      if (std::ranges::count(call.ops, kAppend) > 0 && to->space == Space::Input) {
        copies.push_back(
            {position, elements * byte_size(to->dtype),
             fmt::format("only the new entries, '{}', are added to '{}'", from->name, to->name)});
        continue;
      }
      copies.push_back({position, elements * byte_size(to->dtype),
                        is_scan && !move.gathers ? reason_in_scan(from)
                                                 : reason_for(move, from, to, overwrites,
                                                              is_free_input(from), invoked)});
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Buffer& buffer = call.arguments[i].buffer;
      if (parameters[i]->space == Space::Output && parameters[i]->size == buffer->size)
        filled.insert(buffer);
    }
  }
  return copies;
}

bool packs(const Call& call) { return std::ranges::count(call.ops, kPack) > 0; }

}  // namespace

std::vector<Copy> find_copies(const Program& program) {
  std::vector<Copy> copies = find_moves(program);
  std::erase_if(copies, [&](const Copy& copy) { return packs(program.calls[copy.call]); });
  return copies;
}

int64_t count_packed_bytes(const Program& program) {
  if (std::ranges::none_of(program.calls, packs)) return 0;
  int64_t bytes = 0;
  for (const Copy& copy : find_moves(program))
    bytes += packs(program.calls[copy.call]) ? copy.bytes : 0;
  return bytes;
}

}  // namespace plait
