// The loops that call a matched primitive.
#pragma once

#include <map>

#include "offload/graph_buffers.h"
#include "offload/layout.h"
#include "offload/transfers.h"
#include "plait/passes/graph.h"
#include "plait/passes/offload.h"

namespace plait::accelerator {

/// Where operands go that are not in memory as the primitive wants them.
struct Storage {
  Evaluator evaluate;
  /// Takes them whole, as tensors that their producers can write directly. If it is null, they are
  /// packed into scratch, tile by tile.
  GraphBuffers* graph = nullptr;
  std::string prefix;  // Of those tensors' names.
};

/// Where the result goes.
struct Destination {
  Address address;  // In terms of Match::axes and Match::outer.
  /// Where points exist and terms count, in the same terms.
  Conditions guards;
  /// Whether the reduction goes on from what is there.
  bool continues = false;
  /// Whether it is in the primitive's own layout, with room for the blocks that overhang.
  bool is_laid_out = false;
};

/// For a primitive that works in main memory. Throws Miss for guards that it cannot keep to.
Stmt call_tiles(const Match& match, const Destination& destination, const Storage& storage);

/// For a match that is pipelined. Each operand is whole and in its layout, as the result is from
/// `result` on.
Homes find_homes(const Match& match, const Address& result, const Storage& storage);
Stmt call_through_scratchpad(const Match& match, const Homes& homes);
/// Adds what those calls hold and move.
void add_to_plan(const Match& match, const std::string& layer, ScratchpadPlan& plan);
/// Of a tile that is dense in a scratchpad.
Index row_stride_in(const Tile& tile, const Operand& operand);

/// An operand where it is, or else whole and in its layout, for every value of the view's other
/// variables: as a constant if it is one, and otherwise as a tensor of the graph.
Pointer store_whole(const Operand& operand, const View& view, const Storage& storage);

/// The table that the primitive precomputes from `operands`, which are by symbol and in logical
/// order. Or the one that it looks bytes up in.
Pointer precompute(const Match& match, const Operand& table,
                   const std::unordered_map<Tensor, View>& operands, const Storage& storage);

/// One call. `arguments` has, by name, all but the sizes and the scalars. `continues` is 0 or 1.
/// `meanwhile` comes between its start and its wait, or else before it. Where `waits` does not
/// hold, the wait is left to the caller.
Stmt call(const Match& match, const Substitution& sizes, const Index& continues,
          std::map<std::string, InvokeArgument> arguments, const Stmt& meanwhile = block({}),
          const Conditions& waits = {});

}  // namespace plait::accelerator
