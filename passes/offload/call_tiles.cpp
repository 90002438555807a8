// Covers a matched problem with calls of a primitive that works in main memory.
//
//   for each tile of the result:
//     for each tile of the reduction:  pack the operands that are not in place;  call
//     store the result, unless it was in place
//
// Each of the two loops has its body twice: for a whole tile, and for one that overhangs, which
// goes through scratch filled out with zeros. A whole operator is the case of one tile.
#include <algorithm>
#include <ranges>

#include "analysis/access.h"
#include "offload/calls.h"
#include "offload/miss.h"
#include "offload/symbols.h"
#include "offload/tiling.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"

namespace plait::accelerator {
namespace {

constexpr int64_t kLanes = 16;

Stmt ordered_loops(std::span<const Var> vars, Stmt body) {
  for (const Var& var : std::views::reverse(vars)) body = loop(var, LoopKind::Ordered, body);
  return body;
}

// `store` for every value of `axes`, with vectors along the last that is long.
Stmt for_each(std::vector<Var> axes, Stmt store) {
  std::erase_if(axes, [](const Var& axis) { return axis.extent() == 1; });
  if (axes.empty()) return store;
  const Var last = axes.back();
  const Var lane("lane", std::min(last.extent(), kLanes));
  axes.back() = Var(last.name(), ceil_div(last.extent(), lane.extent()));
  const Index position = Index(axes.back()) * lane.extent() + lane;
  store = guard({below(position, last.extent())}, substitute(store, {{last, position}}));
  store = loop(lane, LoopKind::Vector, store);
  for (const Var& axis : std::views::reverse(axes)) store = loop(axis, LoopKind::Serial, store);
  return store;
}

bool mentions(const Index& index, std::span<const Var> vars) {
  return std::ranges::any_of(vars, [&](const Var& var) { return index.depends_on(var); });
}

class TileCaller {
 public:
  TileCaller(const Match& match, const Destination& destination, const Storage& storage)
      : match_(match), primitive_(*match.primitive), destination_(destination), storage_(storage) {
    Conditions conditions;
    for (size_t axis = 0; axis < match.axes.size(); ++axis) {
      const Var& whole = match.axes[axis];
      tiles_.emplace_back(whole.name() + ".tile", ceil_div(whole.extent(), match.tile[axis]));
      lanes_.emplace_back(whole.name(), match.tile[axis]);
      tiling_.emplace_back(whole, Index(tiles_.back()) * match.tile[axis] + lanes_.back());
      conditions.push_back(below(tiling_.back().second, whole.extent()));
    }
    for (const Index& guard : destination.guards) conditions.push_back(substitute(guard, tiling_));
    for (const Index& condition : conditions) {
      if (condition.range().min >= 0) continue;
      const bool reduces =
          mentions(condition, reducing(lanes_)) || mentions(condition, reducing(tiles_));
      (reduces ? of_terms_ : of_points_).push_back(condition);
      check_condition(condition);
    }
    target_ = {destination.address.buffer, substitute(destination.address.offset, tiling_)};
    place_whole_operands();
  }

  Stmt build() const {
    const Stmt body =
        whole_or_not(of_points_, [&](const Conditions& open) { return result_tile(open); });
    return ordered_loops(match_.outer, ordered_loops(spatial(tiles_), body));
  }

 private:
  std::span<const Var> spatial(const std::vector<Var>& vars) const {
    return std::span(vars).first(match_.rank());
  }
  std::span<const Var> reducing(const std::vector<Var>& vars) const {
    return std::span(vars).subspan(match_.rank());
  }

  void check_condition(const Index& condition) const {
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < lanes_.size(); ++axis) {
      if (condition.depends_on(lanes_[axis])) axes.push_back(axis);
    }
    if (axes.size() > 1 || (axes.size() == 1 && primitive_.is_in_window(axes[0]))) {
      miss(Progress::Limits, "a tile overhangs along a window, or along two axes that were fused");
    }
    if (axes.size() == 1 && axes[0] >= match_.rank()) require_neutral_zeros(match_, axes[0]);
  }

  // One tile of an operand, with zeros where those of `open` that concern it do not hold.
  View tile_of(const Operand& operand, const Conditions& open) const {
    View view = match_.operands.at(operand.symbol).view;
    for (size_t i = 0; i < view.axes.size(); ++i) {
      if (const std::optional<size_t> plain = operand.subscripts[i].plain)
        view.axes[i] = lanes_[*plain];
    }
    Conditions own;
    std::ranges::copy_if(open, std::back_inserter(own),
                         [&](const Index& condition) { return mentions(condition, view.axes); });
    view.element =
        if_then_else(own, substitute(view.element, tiling_), literal(view.element->dtype, 0));
    return view;
  }

  void place_whole_operands() {
    Conditions all = of_points_;
    all.insert(all.end(), of_terms_.begin(), of_terms_.end());
    std::unordered_map<Tensor, View> views;
    for (const Operand& operand : primitive_.operands) {
      if (operand.role == Role::Tensor) views[operand.symbol] = tile_of(operand, all);
    }
    for (const Operand& operand : primitive_.operands) {
      if (!primitive_.passes(operand)) continue;
      if (operand.role == Role::Precomputed || operand.role == Role::Table) {
        whole_[operand.symbol] = precompute(match_, operand, views, storage_);
      } else if (operand.role == Role::Tensor) {
        const View& view = views.at(operand.symbol);
        if (storage_.graph == nullptr && !is_constant(view.element)) continue;
        whole_[operand.symbol] = store_whole(operand, view, storage_);
      }
    }
  }

  Stmt whole_or_not(const Conditions& conditions,
                    const std::function<Stmt(const Conditions&)>& build) const {
    Conditions of_tile;
    Conditions open;
    for (const Index& condition : conditions)
      (mentions(condition, lanes_) ? open : of_tile).push_back(condition);
    if (open.empty()) return guard(of_tile, build({}));
    Index least = span_of(open[0], lanes_).min;
    for (const Index& condition : open) least = min(least, span_of(condition, lanes_).min);
    return guard(of_tile, block({guard({least}, build({})), guard({-least - 1}, build(open))}));
  }

  Buffer workspace(const Operand& operand) const {
    const int64_t bytes = substitute(operand.shape[0], match_.sizes)->value.as_int();
    if (bytes < 0) {
      fail(ErrorKind::Value,
           "{}: primitive '{}': workspace '{}': nbytes comes to {}, expected 0 or more",
           primitive_.function->device->file, primitive_.name, operand.name(), bytes);
    }
    return make_buffer(operand.name(), DType::UInt8, std::max<int64_t>(bytes, 1), Space::Local);
  }

  Stmt one_call(const Pointer& result, const Conditions& open, const Index& continues) const {
    std::vector<Stmt> steps;
    std::vector<Buffer> scratch;
    const auto pointer_to = [&](const Operand& operand) {
      if (operand.role == Role::Result) return result;
      if (const auto whole = whole_.find(operand.symbol); whole != whole_.end())
        return whole->second;
      if (operand.role == Role::Workspace) {
        scratch.push_back(workspace(operand));
        return dense_pointer({scratch.back()}, {scratch.back()->size});
      }
      const View view = stored(operand, tile_of(operand, open));
      // A kernel may run in place, but no primitive has promised to.
      const std::optional<Pointer> found = in_place(operand, view);
      if (found && found->start.buffer != target_.buffer) return *found;
      const Shape shape = extents_of(view.axes);
      scratch.push_back(
          make_buffer(operand.name(), view.element->dtype, element_count(shape), Space::Local));
      steps.push_back(for_each(
          view.axes, store(scratch.back(), flatten(as_indices(view.axes), shape), view.element)));
      return dense_pointer({scratch.back()}, shape);
    };
    Substitution sizes = match_.sizes;
    std::map<std::string, InvokeArgument> arguments;
    for (const Operand& operand : primitive_.operands) {
      if (operand.role == Role::Scalar || !primitive_.passes(operand)) continue;
      const auto [start, extent, row_stride] = pointer_to(operand);
      arguments[operand.name()] = {load(start.buffer, start.offset), extent};
      if (operand.row_stride) sizes.emplace_back(operand.row_stride, row_stride);
    }
    steps.push_back(call(match_, sizes, continues, std::move(arguments)));
    Stmt stmt = block(steps);
    for (const Buffer& buffer : scratch) stmt = allocate(buffer, stmt);
    return stmt;
  }

  Stmt result_tile(const Conditions& open) const {
    const Operand& result = primitive_.result();
    const std::vector<Var> lanes(lanes_.begin(), lanes_.begin() + std::ssize(result.shape));
    const Shape shape = stored_shape(result, extents_of(lanes));
    const Index offset = stored_offset(result, as_indices(lanes), extents_of(lanes));
    const Buffer scratch =
        make_buffer(result.name(), target_.buffer->dtype, element_count(shape), Space::Local);
    const Pointer staged = dense_pointer({scratch}, shape);
    std::optional<Pointer> direct;
    if (destination_.is_laid_out) {
      direct = dense_pointer({target_.buffer, target_.offset - offset}, shape);
    } else if (open.empty()) {
      direct = in_place(result, stored(result, {lanes, load(target_.buffer, target_.offset)}));
    }

    const std::optional<Op> reducer =
        match_.is_bare ? std::optional(find_reduction(result.body)->op) : std::nullopt;
    const auto start = [&](const Address& address, const Conditions& where) {
      const Expr identity = literal(identity_of(reducer.value_or(Op::Add), scratch->dtype));
      return for_each(lanes, guard(where, store(address.buffer, address.offset, identity)));
    };
    const auto drain = [&](bool combines) {
      return for_each(lanes,
                      guard(open, store(target_.buffer, target_.offset, load(scratch, offset),
                                        combines ? reducer : std::nullopt)));
    };
    const Index step = flatten(as_indices(reducing(tiles_)), extents_of(reducing(tiles_)));
    const auto calls = [&](const Pointer& into, const Index& continues, const Stmt& after) {
      return ordered_loops(reducing(tiles_), whole_or_not(of_terms_, [&](Conditions terms) {
                             terms.insert(terms.end(), open.begin(), open.end());
                             return block({one_call(into, terms, continues), after});
                           }));
    };

    const Stmt nothing = block({});
    const bool goes_on = destination_.continues;
    if (primitive_.accumulates == literal(DType::Bool, 0) && (goes_on || !step.is_constant())) {
      return block({goes_on ? nothing : start(target_, open),
                    allocate(scratch, calls(staged, 0, drain(true)))});
    }
    const bool needs_start = primitive_.accumulates == literal(DType::Bool, 1);
    if (direct) {
      return block({needs_start && !goes_on ? start(target_, {}) : nothing,
                    calls(*direct, goes_on ? 1 : min(step, 1), nothing)});
    }
    return allocate(scratch, block({needs_start ? start({scratch, offset}, {}) : nothing,
                                    calls(staged, min(step, 1), nothing), drain(goes_on)}));
  }

  const Match& match_;
  const Primitive& primitive_;
  const Destination& destination_;
  const Storage& storage_;
  // Which tile, and where in it, for each of the primitive's axes.
  std::vector<Var> tiles_, lanes_;
  Substitution tiling_;
  Conditions of_points_, of_terms_;
  Address target_;
  std::unordered_map<Tensor, Pointer> whole_;  // By symbol.
};

}  // namespace

Stmt call_tiles(const Match& match, const Destination& destination, const Storage& storage) {
  return TileCaller(match, destination, storage).build();
}

}  // namespace plait::accelerator
