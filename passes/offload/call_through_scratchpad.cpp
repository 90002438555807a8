// Runs the tiles of a problem through an accelerator's own memories, double-buffered.
//
//   load(0);  for each step: { wait;  load(step + 1);  store(step - 1);  call(step) }  store;  wait
//
// The one wait makes each hazard safe. What the call reads has arrived. The buffers that the next
// loads fill were last read by an earlier call, and the one that this call writes was stored before
// the wait. An operand is loaded, and the result stored, only at the steps where its tile changes.
// A call that only starts its work comes before the transfers, and its wait after them.
//
// An operand that has just one buffer is moved after the call instead.
#include <algorithm>
#include <ranges>

#include "analysis/access.h"
#include "offload/calls.h"
#include "offload/tile_layout.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

bool always_accumulates(const Match& match) {
  return match.primitive->accumulates == literal(DType::Bool, 1);
}

std::unordered_map<Tensor, Slots> slots_of(const Match& match) {
  SlotPlan plan = assign_slots(match, match.tile);
  ensure(!plan.overfull, "the chosen tile fits its scratchpad");
  return std::move(plan.slots);
}

// Over all the steps. Tiles at the ends are smaller, unless they are filled out with zeros.
int64_t count_moved(const Match& match, const Operand& operand, bool with_zeros) {
  const Shape counts = count_tiles(match, match.tile);
  const Shape first_counts(counts.begin() + std::ssize(match.outer), counts.end());
  const auto size_at = [&](size_t axis, int64_t position) {
    std::vector<Index> at(match.tile.size());
    if (!at.empty()) at[axis] = position;
    int64_t size = 1;
    for (const Tile::Range& range : Tile(match, match.tile, at).ranges(operand))
      size *= (with_zeros ? range.pitch : range.count).constant();
    return size;
  };
  const int64_t first = size_at(0, 0);
  int64_t times = element_count(counts) / period_of(match, operand, counts);
  int64_t size = first;
  for (size_t axis = 0; axis < first_counts.size(); ++axis) {
    if (!moves_with(match, operand, match.outer.size() + axis)) continue;
    int64_t total = 0;
    for (int64_t position = 0; position < first_counts[axis]; ++position)
      total += size_at(axis, position);
    size = size * total / first;
    times /= first_counts[axis];
  }
  return size * times * byte_size(operand.symbol->dtype);
}

class Pipeline {
 public:
  Pipeline(const Match& match, const Homes& homes)
      : match_(match),
        primitive_(*match.primitive),
        counts_(count_tiles(match, match.tile)),
        slots_(slots_of(match)),
        homes_(homes) {
    for (const Operand& operand : primitive_.operands) {
      if (!slots_.contains(operand.symbol) || operand.role == Role::Workspace) continue;
      const DType type = operand.symbol->dtype;
      if (operand.role != Role::Result) {
        fillers_[operand.symbol] = make_filler(operand, Scalar::from_int(type, 0));
      } else if (always_accumulates(match)) {
        fillers_[operand.symbol] = make_filler(operand, identity_of(operand.body->op, type));
      }
    }
  }

  Stmt build() const {
    const Var step("step", element_count(counts_));
    const int64_t last = step.extent() - 1;
    const Conditions has_next{last - 1 - Index(step)};
    const Operand& result = primitive_.result();
    const bool reuses_result = result.memory && slots_.at(result.symbol).is_reused;
    // The load that starts a sum would meet a store that came a step late.
    const bool stores_late = !always_accumulates(match_) && !reuses_result;
    const Stmt beside = block(
        {guard(has_next, loads(Index(step) + 1, false)),
         stores_late ? guard({Index(step) - 1}, store_of(max(Index(step) - 1, 0))) : block({})});
    const Stmt after = block({stores_late ? block({}) : store_of(step),
                              reuses_result && always_accumulates(match_) ? waits() : block({}),
                              loads(Index(step) + 1, true)});
    // With the last wait outside the loop, overlap_calls can put the CPU's work before it.
    const bool waits_outside = primitive_.wait_function && !has_local_workspace();
    const Stmt body =
        block({waits(), call_at(step, beside, waits_outside ? has_next : Conditions()),
               guard(has_next, after)});
    return block({clear_result(), loads(0, false), loads(0, true),
                  loop(step, LoopKind::Ordered, body),
                  waits_outside ? invoke(primitive_.wait_function, {}) : block({}), store_of(last),
                  waits()});
  }

 private:
  bool has_local_workspace() const {
    return std::ranges::any_of(primitive_.operands, [&](const Operand& operand) {
      return operand.role == Role::Workspace && !operand.memory && has_address(match_, operand);
    });
  }

  Stmt store_of(const Index& step) const {
    const Operand& result = primitive_.result();
    if (!result.memory) return block({});
    const int64_t period = period_of(match_, result, counts_);
    return guard({floor_mod(step, period) - (period - 1)},
                 move(result.memory->store_function, result, step));
  }

  Stmt clear_result() const {
    const Operand& result = primitive_.result();
    if (result.memory || !always_accumulates(match_)) return block({});
    const Buffer& buffer = homes_.at(result.symbol).start.buffer;
    const Var each("each", buffer->size);
    return loop(each, LoopKind::Serial,
                store(buffer, each, literal(identity_of(result.body->op, buffer->dtype))));
  }

  Home home_at(const Operand& operand, const Index& step) const {
    Home home = homes_.at(operand.symbol);
    std::vector<Index> outer = unflatten(step, counts_);
    outer.resize(match_.outer.size());
    home.start.offset = substitute(home.start.offset, pair_up(match_.outer, outer));
    return home;
  }

  InvokeArgument in_main_memory(const Operand& operand, const Index& step) const {
    const auto [start, shape] = home_at(operand, step);
    std::vector<Index> first, last;
    for (const Tile::Range& range : tile_at(step).ranges(operand)) {
      first.push_back(range.first);
      last.emplace_back(range.most - 1);
    }
    return {load(start.buffer, start.offset + flatten(first, shape)),
            flatten(last, shape).constant() + 1};
  }

  Stmt call_at(const Index& step, const Stmt& transfers, const Conditions& waits) const {
    const Tile tile = tile_at(step);
    Substitution sizes = tile.sizes();
    std::map<std::string, InvokeArgument> arguments;
    std::vector<Buffer> workspaces;
    for (const Operand& operand : primitive_.operands) {
      if (!has_address(match_, operand)) continue;
      InvokeArgument& argument = arguments[operand.name()];
      if (operand.memory) {
        argument = number(slot_of(operand, step));
        if (operand.row_stride)
          sizes.emplace_back(operand.row_stride, row_stride_in(tile, operand));
      } else if (operand.role == Role::Workspace) {
        const int64_t bytes = tile_bytes(match_, operand, match_.tile);
        argument = {load(workspaces.emplace_back(
                             make_buffer(operand.name(), DType::UInt8, bytes, Space::Local)),
                         0),
                    bytes};
      } else {
        argument = in_main_memory(operand, step);
        if (operand.row_stride)
          sizes.emplace_back(operand.row_stride,
                             dense_pointer({}, homes_.at(operand.symbol).shape).row_stride);
      }
    }
    const int64_t period = period_of(match_, primitive_.result(), counts_);
    Stmt stmt = call(match_, sizes, min(floor_mod(step, period), 1), std::move(arguments),
                     transfers, waits);
    for (const Buffer& workspace : workspaces) stmt = allocate(workspace, stmt);
    return stmt;
  }

  Buffer make_filler(const Operand& operand, Scalar value) const {
    const Array array = Array::allocate(
        value.dtype(), {slots_.at(operand.symbol).bytes / byte_size(value.dtype())});
    for (int64_t i = 0; i < array.size(); ++i) array.set(i, value);
    return constant_buffer(operand.name() + ".fill", array);
  }

  // Zeros for the part of a fixed tile that overhangs the operand, as one box for each such axis.
  Stmt fill_tail(const Operand& operand, const Index& step) const {
    const std::vector<Tile::Range> valid = tile_at(step).ranges(operand);
    std::vector<Tile::Range> box;
    Home zeros{{fillers_.at(operand.symbol)}};
    for (const Tile::Range& range : valid) {
      box.push_back({0, range.pitch, range.pitch, range.most});
      zeros.shape.push_back(range.most);
    }
    std::vector<Stmt> stmts;
    for (size_t i = 0; i < box.size(); ++i) {
      box[i].skipped = valid[i].count;
      box[i].count = valid[i].pitch - valid[i].count;
      stmts.push_back(guard({box[i].count - 1}, transfer(operand.memory->load_function, zeros, box,
                                                         slot_of(operand, step))));
      box[i].skipped = 0;
      box[i].count = valid[i].count;
    }
    return block(stmts);
  }

  Tile tile_at(const Index& step) const {
    const std::vector<Index> position = unflatten(step, counts_);
    return {match_, match_.tile, {position.begin() + std::ssize(match_.outer), position.end()}};
  }

  Index slot_of(const Operand& operand, const Index& step) const {
    const auto [first, bytes, count, is_reused] = slots_.at(operand.symbol);
    return floor_mod(floor_div(step, period_of(match_, operand, counts_)), count) * bytes + first;
  }

  Stmt move(const ExternFunction& function, const Operand& operand, const Index& step) const {
    return transfer(function, home_at(operand, step), tile_at(step).ranges(operand),
                    slot_of(operand, step));
  }

  Stmt loads(const Index& step, bool of_reused) const {
    std::vector<Stmt> stmts;
    for (const Operand& operand : primitive_.operands) {
      const auto filler = fillers_.find(operand.symbol);
      if (filler == fillers_.end() || slots_.at(operand.symbol).is_reused != of_reused) continue;
      const ExternFunction& function = operand.memory->load_function;
      const int64_t size = filler->second->size;
      const Stmt load = operand.role == Role::Result
                            ? transfer(function, {{filler->second}, {size}},
                                       {{0, size, size, size}}, slot_of(operand, step))
                            : block({move(function, operand, step), fill_tail(operand, step)});
      stmts.push_back(guard({-floor_mod(step, period_of(match_, operand, counts_))}, load));
    }
    return block(stmts);
  }

  Stmt waits() const {
    std::vector<Stmt> stmts;
    for (const Operand& operand : primitive_.operands) {
      if (!operand.memory) continue;
      const ExternFunction& wait = operand.memory->wait_function;
      const auto is_same = [&](const Stmt& stmt) { return stmt->function == wait; };
      if (std::ranges::none_of(stmts, is_same)) stmts.push_back(invoke(wait, {}));
    }
    return block(stmts);
  }

  const Match& match_;
  const Primitive& primitive_;
  Shape counts_;
  std::unordered_map<Tensor, Slots> slots_;  // By symbol.
  const Homes& homes_;
  // A tile of zeros for each operand, and of what the result starts from if it always accumulates.
  std::unordered_map<Tensor, Buffer> fillers_;
};

}  // namespace

Index row_stride_in(const Tile& tile, const Operand& operand) {
  const std::vector<Tile::Range> ranges = tile.ranges(operand);
  Expr stride = index_value(1);
  for (const Tile::Range& range : std::span(ranges).subspan(1))
    stride = stride * index_value(range.pitch);
  return to_index(stride, INT32_MAX);
}

Homes find_homes(const Match& match, const Address& result, const Storage& storage) {
  std::unordered_map<Tensor, View> views;
  for (const auto& [symbol, matched] : match.operands) views[symbol] = matched.view;
  Homes homes;
  for (Operand operand : match.primitive->operands) {
    if (!has_address(match, operand) || operand.role == Role::Workspace) continue;
    Home& home =
        homes[operand.symbol] = {result, tile_shape(match, operand, extents_of(match.axes))};
    operand.row_stride = {};
    if (operand.memory) operand.alignment = 1;
    if (operand.role == Role::Tensor)
      home.start = store_whole(operand, views.at(operand.symbol), storage).start;
    if (operand.role != Role::Precomputed && operand.role != Role::Table) continue;
    Operand whole = operand;
    for (size_t i = 0; i < whole.shape.size(); ++i) {
      if (const auto axis = plain_axis(match, operand, i))
        whole.shape[i] = index_value(match.axes[*axis].extent());
    }
    home.start = precompute(match, whole, views, storage).start;
  }
  return homes;
}

Stmt call_through_scratchpad(const Match& match, const Homes& homes) {
  return Pipeline(match, homes).build();
}

void add_to_plan(const Match& match, const std::string& layer, ScratchpadPlan& plan) {
  const std::unordered_map<Tensor, Slots> slots = slots_of(match);
  for (const Operand& operand : match.primitive->operands) {
    if (!slots.contains(operand.symbol)) continue;
    const auto [first, bytes, count, is_reused] = slots.at(operand.symbol);
    const bool is_result = operand.role == Role::Result;
    for (int64_t i = 0; i < count; ++i) {
      plan.uses.push_back({operand.memory->name, is_result ? layer : layer + '.' + operand.name(),
                           first + (i * bytes), bytes, plan.calls, plan.calls});
    }
    if (operand.role != Role::Workspace) plan.dma_bytes += count_moved(match, operand, !is_result);
    if (is_result && always_accumulates(match)) {
      const Shape counts = count_tiles(match, match.tile);
      plan.dma_bytes += bytes * element_count(counts) / period_of(match, operand, counts);
    }
  }
  ++plan.calls;
}

}  // namespace plait::accelerator
