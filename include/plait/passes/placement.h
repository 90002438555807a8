// Where each value lives. A tensor keeps its logical shape; its place maps that onto a buffer.
#pragma once

#include <unordered_map>
#include <vector>

#include "plait/ir/graph.h"
#include "plait/ir/stmt.h"

namespace plait {

/// Row-major, except that one axis may be moved innermost. With a `block`, only runs of that many
/// elements of the axis go innermost, and the number of the run goes outermost.
struct Layout {
  size_t innermost = 0;
  int64_t block = 0;
  /// How many leading axes number planes that one tile touches all of. Those get a stride that
  /// spreads them over the cache's sets.
  size_t plane_axes = 0;
  /// Whether a tile reads several runs at once, which then get such a stride too.
  bool has_spaced_runs = false;
  /// With one, only this much is stored at a time, in a Local buffer, modulo its extents.
  std::optional<Shape> window;
};
/// A tensor with no entry is row-major.
using Layouts = std::unordered_map<Tensor, Layout>;

Layouts choose_layouts(const Graph& graph);
/// The axis that would be innermost if `tensor` were an intermediate.
std::optional<size_t> preferred_axis(const Tensor& tensor, const Layouts& layouts);

/// The tag of a copy in another layout, which pack_operands makes. It is not written in place.
inline constexpr const char* kPack = "pack";

/// Element `axes` of a tensor is at `offset` in `buffer`.
struct Place {
  Buffer buffer;
  std::vector<Var> axes;
  Index offset;

  Address at(const std::vector<Index>& indices) const;
};
using Places = std::unordered_map<Tensor, Place>;

/// In a buffer of its own.
Place laid_out(const Tensor& tensor, const Layouts& layouts);

/// With `alias_views`, a tensor that a view would only move is placed inside that view, and an
/// output that is a contiguous part of an input stays there.
Places place_tensors(const Graph& graph, const Layouts& layouts, bool alias_views);

}  // namespace plait
