// Runs the tiles of a problem through an accelerator's own memories, double-buffered.
//
//   load(0);  for each step:  wait;  load(step + 1);  call(step);  store(step);     wait
//
// The one wait makes each hazard safe. What the call reads has arrived. The buffers that the next
// loads fill were last read by an earlier call, and the one that this call writes was stored before
// the wait. An operand is loaded, and the result stored, only at the steps where its tile changes.
#include <algorithm>
#include <ranges>

#include "analysis/access.h"
#include "offload/calls.h"
#include "offload/tile_layout.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

InvokeArgument number(const Expr& value) { return {cast(DType::Int32, value)}; }
Expr bytes_of(const Expr& count, DType type) { return count * index_value(byte_size(type)); }

// A dense tensor in main memory, for each value of Match::outer.
struct Home {
  Address start;
  Shape shape;
};

// The DMA calls that move one tile. Its last dimensions make one run of bytes as far as they are
// whole, the next gives the rows, and any others are loops.
Stmt transfer(const ExternFunction& function, const Home& home,
              const std::vector<Tile::Range>& ranges, const Index& slot) {
  const DType type = home.start.buffer->dtype;
  const auto is_whole = [&](size_t i) {
    return ranges[i].count == home.shape[i] && ranges[i].pitch == home.shape[i];
  };
  size_t run = ranges.empty() ? 0 : ranges.size() - 1;
  while (run > 0 && is_whole(run)) --run;

  Index host = home.start.offset;
  int64_t host_step = 1;
  int64_t reach = 1;
  Expr offset = index_value(slot);
  Expr step = bytes_of(index_value(1), type);
  Expr row_bytes = step;
  Expr rows = index_value(1);
  Expr stride;
  Expr host_stride;
  std::vector<std::pair<Var, Index>> loops;
  for (size_t i = ranges.size(); i-- > 0;) {
    const auto& [first, count, pitch, most, skipped] = ranges[i];
    host = host + first * host_step;
    offset = offset + index_value(skipped) * step;
    if (i >= run) {
      row_bytes = step * index_value(count);
    } else if (i + 1 == run) {
      rows = index_value(count);
      stride = step;
      host_stride = bytes_of(index_value(host_step), type);
    } else {
      const Var plane("plane", most);
      loops.emplace_back(plane, count);
      host = host + Index(plane) * host_step;
      offset = offset + index_value(plane) * step;
    }
    if (i + 1 >= run) reach += (most - 1) * host_step;
    host_step *= home.shape[i];
    step = step * index_value(pitch);
  }
  Stmt stmt = invoke(function, {{load(home.start.buffer, host), reach},
                                number(stride ? host_stride : row_bytes),
                                number(offset),
                                number(stride ? stride : row_bytes),
                                number(rows),
                                number(row_bytes)});
  for (const auto& [plane, count] : loops) stmt = loop(plane, 0, count, LoopKind::Ordered, stmt);
  return stmt;
}

class Pipeline {
 public:
  Pipeline(const Match& match, const Buffer& result, const Storage& storage)
      : match_(match), primitive_(*match.primitive), counts_(count_tiles(match, match.tile)) {
    const auto slots = assign_slots(match, match.tile);
    if (!slots) throw InternalError("the chosen tile does not fit its scratchpad");
    slots_ = *slots;
    for (const Operand& operand : primitive_.operands) {
      if (!operand.memory) continue;
      const DType type = operand.symbol->dtype;
      if (!operand.body) {
        homes_[operand.symbol] = place(operand, storage);
        fillers_[operand.symbol] = make_filler(operand, Scalar::from_int(type, 0));
      } else if (primitive_.accumulates == literal(DType::Bool, 1)) {
        fillers_[operand.symbol] = make_filler(operand, identity_of(operand.body->op, type));
      }
    }
    const Shape shape = extents_of(std::span(match.axes).first(match.rank()));
    const Index start =
        flatten(as_indices(match.outer), extents_of(match.outer)) * element_count(shape);
    homes_[primitive_.result().symbol] = {{result, start}, shape};
  }

  Stmt build() const {
    const Var step("step", element_count(counts_));
    const Operand& result = primitive_.result();
    const int64_t period = period_of(match_, result, counts_);
    std::map<std::string, InvokeArgument> arguments;
    for (const Operand& operand : primitive_.operands) {
      if (operand.memory) arguments[operand.name()] = number(index_value(slot_of(operand, step)));
    }
    const Stmt body = block(
        {waits(), guard({below(Index(step) + 1, step.extent())}, loads(Index(step) + 1)),
         call(match_, tile_at(step).sizes(), min(floor_mod(step, period), 1), std::move(arguments)),
         guard({floor_mod(step, period) - (period - 1)},
               move(result.memory->store_function, result, step))});
    return block({loads(0), loop(step, LoopKind::Ordered, body), waits()});
  }

 private:
  Home place(const Operand& operand, const Storage& storage) const {
    const View& view = match_.operands.at(operand.symbol).view;
    Operand in_main_memory = operand;
    in_main_memory.alignment = 1;
    return {store_whole(in_main_memory, view, storage).start, extents_of(view.axes)};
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
    const auto [first, bytes, count] = slots_.at(operand.symbol);
    return floor_mod(floor_div(step, period_of(match_, operand, counts_)), count) * bytes + first;
  }

  Stmt move(const ExternFunction& function, const Operand& operand, const Index& step) const {
    Home home = homes_.at(operand.symbol);
    std::vector<Index> outer = unflatten(step, counts_);
    outer.resize(match_.outer.size());
    home.start.offset = substitute(home.start.offset, pair_up(match_.outer, outer));
    return transfer(function, home, tile_at(step).ranges(operand), slot_of(operand, step));
  }

  Stmt loads(const Index& step) const {
    std::vector<Stmt> stmts;
    for (const Operand& operand : primitive_.operands) {
      const auto filler = fillers_.find(operand.symbol);
      if (filler == fillers_.end()) continue;
      const ExternFunction& function = operand.memory->load_function;
      const int64_t size = filler->second->size;
      const Stmt load = operand.body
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
  std::unordered_map<Tensor, Home> homes_;
  // A tile of zeros for each operand, and of what the result starts from if it always accumulates.
  std::unordered_map<Tensor, Buffer> fillers_;
};

}  // namespace

Stmt call_through_scratchpad(const Match& match, const Buffer& result, const Storage& storage) {
  return Pipeline(match, result, storage).build();
}

}  // namespace plait::accelerator
