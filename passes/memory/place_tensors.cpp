// Gives each tensor a buffer, or a part of another tensor's.
//
//   c[i] = i < 4 ? a[i] : b[i - 4]   =>   a[i] is c[i], b[i] is c[i + 4]
//
// The kernel of `c` then stores each element onto itself, and drop_self_copies removes it.
#include <algorithm>
#include <ranges>
#include <set>
#include <span>

#include "analysis/decompose.h"
#include "analysis/parts.h"
#include "plait/ir/program.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/placement.h"
#include "plait/passes/sizes.h"
#include "stream/fed_rows.h"

namespace plait {
namespace {

constexpr int64_t kMinAlignedLines = 32;

Place row_major(const Tensor& tensor, const Buffer& buffer, int64_t start = 0) {
  const std::vector<Var> axes = make_axes(tensor->shape);
  return {buffer, axes, flatten(as_indices(axes), tensor->shape) + start};
}

// With no gaps at any lengths, as the caller's arrays are.
Place dense(const Tensor& tensor, const Buffer& buffer) {
  const std::vector<Var> axes = make_axes(tensor->shape);
  return {buffer, axes, flatten(as_indices(axes), tensor->dims)};
}

Buffer buffer_for(const Tensor& tensor, Space space) {
  return make_buffer(tensor->name, tensor->dtype, tensor->size(), space);
}

// Callers expect a view from these. Any other operator reads its input in order only for some
// arguments, as a resize to the same size does, and its result must outlive the input's next frame.
bool gives_views(const std::string& op) {
  static const std::set<std::string> kOps{"compute", "expand_dims", "flip",
                                          "output",  "reshape",     "slice",
                                          "split",   "squeeze",     "transpose"};
  return kOps.contains(op) || op.starts_with('#');  // The marks of `explain` are no operators.
}

// The place of a tensor that is a reshape or a contiguous slice of an input, or of an Extern's
// result that is already in the arena.
std::optional<Place> within_input(const Tensor& output, const Places& places) {
  if (output->kind != TensorKind::Compute || output->body->kind != ExprKind::Read) return {};
  const Tensor& source = output->body->tensor;
  if ((source->kind != TensorKind::Input && !(source->kernel && places.contains(source) &&
                                              places.at(source).buffer->space == Space::Arena)) ||
      output->size() == 0 || !output->sizes.empty() || !source->sizes.empty())
    return {};
  if (!gives_views(output->tag.op) || !std::ranges::all_of(output->merged, gives_views)) return {};
  const Address address = places.at(source).at(output->body->indices);
  const Index start = address.offset - flatten(as_indices(output->axes), output->shape);
  if (!start.is_constant()) return {};
  return row_major(output, address.buffer, start.constant());
}

// Whether a kernel can write there with linear offsets, at least once its axes are split.
bool is_strided(const Place& place) {
  const Piece piece = decompose(place.axes, {index_value(place.offset)}, 1).front();
  return at_bounds(to_index(piece.exprs[0], 0)).is_affine();
}

// What the opaque tensors need of the places of their operands and results.
class OpaqueNeeds {
 public:
  explicit OpaqueNeeds(const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) {
      if (!tensor->is_opaque()) continue;
      alignments_.try_emplace(tensor, 1);
      for (const Tensor& operand : tensor->operands) alignments_.try_emplace(operand, 1);
      if (!tensor->kernel) continue;
      std::unordered_map<Buffer, int64_t> invoked = invoked_buffers(tensor->kernel->body);
      for (size_t i = 0; i <= tensor->operands.size(); ++i) {
        int64_t& alignment =
            alignments_[i < tensor->operands.size() ? tensor->operands[i] : tensor];
        alignment = std::max(alignment, invoked[tensor->kernel->parameters[i]]);
      }
    }
  }

  bool concern(const Tensor& tensor) const { return alignments_.contains(tensor); }

  bool allow(const Tensor& tensor, const Place& place) const {
    const auto alignment = alignments_.find(tensor);
    if (alignment == alignments_.end()) return true;
    const Index start = place.offset - flatten(as_indices(place.axes), tensor->dims);
    return start.is_constant() &&
           start.constant() * byte_size(tensor->dtype) % alignment->second == 0;
  }

 private:
  std::unordered_map<Tensor, int64_t> alignments_;
};

void place_parts(const Tensor& whole, const OpaqueNeeds& needs, Places& places) {
  const auto place_inside = [&](const Part& part, bool may_be_cut) {
    if (places.contains(part.tensor)) return;
    const Address address = places.at(whole).at(part.position);
    const Place place{address.buffer, part.axes, address.offset};
    if ((may_be_cut || is_strided(place)) && needs.allow(part.tensor, place))
      places[part.tensor] = place;
  };
  for (const Part& part : find_parts(whole)) place_inside(part, false);
  // An Extern cannot read through a view, so a second nest for the last block is the lesser cost.
  if (!needs.concern(whole)) return;
  if (const std::optional<Part> part = find_blocked_part(whole)) place_inside(*part, true);
}

}  // namespace

Address Place::at(const std::vector<Index>& indices) const {
  Index position = substitute(offset, pair_up(axes, indices));
  for (size_t i = 0; i < axes.size(); ++i) {
    // It can only be 0, but it must still be checked.
    if (axes[i].extent() == 1 && indices[i].is_checked()) position = position + indices[i];
  }
  return {buffer, position};
}

Place laid_out(const Tensor& tensor, const Layouts& layouts) {
  const auto found = layouts.find(tensor);
  const Space space = found != layouts.end() && found->second.window ? Space::Local : Space::Arena;
  if (found == layouts.end() || tensor->size() == 0 || tensor->shape.empty()) {
    return row_major(tensor, buffer_for(tensor, space));
  }
  const Layout& layout = found->second;
  if (const auto axis = row_axis_of(tensor); axis && layout.window)
    return ring_of_rows(tensor, (*layout.window)[*axis]);
  const Shape stored = layout.window.value_or(tensor->shape);
  const std::vector<Var> axes = make_axes(tensor->shape);
  const auto position = [&](size_t axis) { return floor_mod(axes[axis], stored[axis]); };
  const int64_t run = layout.block > 0 ? layout.block : stored[layout.innermost];
  Index offset = floor_mod(position(layout.innermost), run);
  const int64_t line = kAlignment / byte_size(tensor->dtype);
  const bool is_crowded = layout.has_spaced_runs && run % (64 * line) == 0 && run < tensor->size();
  int64_t size = is_crowded ? run + line : run;
  // A long row of a ring starts on a line, so that no store straddles two.
  if (layout.window && run > kMinAlignedLines * line) size = round_up(size, line);
  for (size_t axis = axes.size(); axis-- > 0;) {
    if (axis + 1 == layout.plane_axes && size % (4 * line) == 0) size += line;
    if (axis == layout.innermost) continue;
    offset = offset + position(axis) * size;
    size *= stored[axis];
  }
  offset = offset + floor_div(position(layout.innermost), run) * size;
  size *= ceil_div(stored[layout.innermost], run);
  return {make_buffer(tensor->name, tensor->dtype, size, space), axes, offset};
}

Places place_tensors(const Graph& graph, const Layouts& layouts, bool alias_views) {
  const std::vector<Tensor> order = topological_order(graph);
  const OpaqueNeeds needs(order);
  Places places;
  for (const Tensor& tensor : order) {
    if (tensor->kind == TensorKind::Input) {
      places[tensor] = dense(tensor, buffer_for(tensor, Space::Input));
    } else if (tensor->kind == TensorKind::Constant) {
      places[tensor] = row_major(tensor, constant_buffer(tensor->name, tensor->data));
    }
  }
  // Hidden state is in no memory that the caller sees.
  const size_t variables = graph.initial_state.size();
  const std::span<const Tensor> state = std::span(graph.inputs).last(variables);
  for (const auto& [name, tensor] : graph.outputs) {
    if (tensor->tag.op != kAppend) continue;
    places[tensor] = places[tensor->base] = row_major(tensor, places.at(tensor->base).buffer);
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Tensor& tensor = graph.outputs[i].tensor;
    if (i < graph.size_slots.size())
      places[tensor] = row_major(tensor, graph.sizes.buffer, graph.size_slots[i]);
    if (i < graph.size_slots.size() || tensor->tag.op == kAppend) continue;
    const bool is_hidden = i + variables >= graph.outputs.size() ||
                           std::ranges::find_first_of(state, tensor->producers) != state.end();
    const std::optional<Place> view =
        alias_views && !is_hidden ? within_input(tensor, places) : std::nullopt;
    places[tensor] = view && needs.allow(tensor, *view)
                         ? *view
                         : dense(tensor, buffer_for(tensor, Space::Output));
  }
  // What stays inside a chain is part of nothing else.
  for (const Tensor& tensor : order) {
    if (const auto layout = layouts.find(tensor); layout != layouts.end() && layout->second.window)
      places[tensor] = laid_out(tensor, layouts);
  }
  for (const Tensor& tensor : std::views::reverse(order)) {
    if (alias_views && needs.concern(tensor) && !places.contains(tensor)) {
      const Tensor source = tensor->kind == TensorKind::Compute ? tensor->body->tensor : nullptr;
      // An Extern may have several results, end to end.
      if (source && source->kernel && source->size() > tensor->size() && !places.contains(source))
        places[source] = dense(source, buffer_for(source, Space::Arena));
      const std::optional<Place> view = within_input(tensor, places);
      if (view && needs.allow(tensor, *view)) places[tensor] = *view;
    }
    if (!places.contains(tensor)) {
      places[tensor] = needs.concern(tensor) ? dense(tensor, buffer_for(tensor, Space::Arena))
                                             : laid_out(tensor, layouts);
    }
    if (alias_views && tensor->tag.op != kPack) place_parts(tensor, needs, places);
  }
  return places;
}

}  // namespace plait
