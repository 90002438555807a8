// With the default Costs, a core issues two loads and two vector operations in a cycle, and a sum
// must wait four cycles for the one before. So a tile needs eight accumulators, and at most one
// load for each operation. Of the tiles that reach that, the one that wastes least on its edges and
// loads least wins: 6 x 4 vectors with 32 registers, 4 x 3 with 16, and 7 x 2 for a row of 7.
#include "schedule/tile.h"

#include <algorithm>

#include "analysis/access.h"
#include "plait/ir/bit_field.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/copies.h"
#include "schedule/cache_costs.h"

namespace plait {
namespace {

constexpr double kNoDotPenalty = 8;
// A tile that its gate cannot skip as a whole is computed everywhere.
constexpr double kUngatedPenalty = 100;
constexpr int64_t kMaxVectors = 8;
constexpr int64_t kMaxRows = 14;
// Along a free axis, each smaller tile is compiled too.
constexpr int64_t kMaxFreeVectors = 4;
constexpr int64_t kMaxFreeRows = 8;
// How much the runs with far more rows than usual count.
constexpr double kShareOfLongRuns = 0.25;
// A step of a load, an operation or two and a store costs no more than counting it and moving its
// pointers. A long loop of those takes several vectors at a time.
constexpr double kLightCycles = 2.5;
constexpr int64_t kLightVectors = 4;
constexpr int64_t kMinLightSteps = 16;
constexpr int64_t kMaxDoubledLanes = 16;
constexpr double kCyclesForLine = 2.5;
constexpr double kShufflesInSquare = 6;
// For a row whose every vector is masked. It falls quickly as the row gets longer.
constexpr double kMostEdgePenalty = 1.5;
constexpr double kVectorsOfEdges = 4.8;

double count_operations(const Expr& expr) {
  double count = 0;
  visit(expr, [&](const Expr& node) { count += node->operands.empty() ? 0 : 1; });
  return count;
}

// The place of a bit field is one number for a whole vector, however wide its type.
Expr without_shifts(const Expr& value) {
  return rewrite(value, [](const Expr& node) {
    const std::optional<BitField> field = match_bit_field(node);
    return field ? field->byte : node;
  });
}

// Nor does a loaded subscript halve the lanes of what it selects.
Expr without_subscripts(const Expr& value) {
  return rewrite(value, [](const Expr& node) {
    return node->buffer && node->indices[0].is_checked() ? load(node->buffer, 0) : node;
  });
}

bool is_elementary(const Expr& node) { return node->op >= Op::Exp && node->op <= Op::Cos; }

// What one vector of an expression costs, for one choice of vector axis.
struct Price {
  double loads = 0, operations = 0;
  bool is_staged = false;
};

class TileChooser {
 public:
  TileChooser(const Pattern& pattern, const ScheduleOptions& options)
      : pattern_(pattern),
        options_(options),
        costs_(options.machine.costs),
        caches_(pattern, options) {
    int widest = byte_size(pattern.target.buffer->dtype);
    const ExprVisitor widen = [&](const Expr& node) {
      // A 64-bit product that is narrowed again does not halve the lanes of all the rest.
      const bool is_passing = node->dtype == DType::Int64 && !node->operands.empty() &&
                              options.machine.dot_unit != DotUnit::Mve;
      if (node->kind != ExprKind::Literal && !is_passing)
        widest = std::max(widest, byte_size(node->dtype));
    };
    visit(without_subscripts(pattern.epilogue), widen);
    for (const Operand& operand : pattern.operands)
      visit(without_subscripts(without_shifts(operand.value)), widen);
    lanes_ = std::max(options.machine.vector_bytes / widest, 1);
  }

  Tile choose() {
    // The first of equal tiles wins, and inner axes keep neighbouring tiles close in memory.
    std::vector<Var> axes(pattern_.axes.rbegin(), pattern_.axes.rend());
    std::vector<Var> row_axes = pattern_.reduced.empty() ? std::vector<Var>() : axes;
    if (!has_free_rows()) row_axes.emplace_back();
    if (pattern_.blocks.empty())
      axes.insert(axes.end(), pattern_.reduced.begin(), pattern_.reduced.end());
    if (axes.empty()) return {};
    for (const Var& vector_axis : axes) {
      if (pattern_.grouped && !is_weights_axis(pattern_, vector_axis, pattern_.terms)) continue;
      for (const Var& row_axis : row_axes) {
        if (row_axis != vector_axis && !has_too_many_edges(vector_axis, row_axis))
          try_sizes({vector_axis, row_axis, lanes_});
      }
    }
    return ranking_.empty() ? Tile{} : ranking_.back();
  }

 private:
  // Whether weights are shared by a number of rows that may be anything, whatever it usually is.
  bool has_free_rows() const {
    return pattern_.axes.size() > 1 &&
           std::ranges::any_of(pattern_.operands, is_constant, &Operand::value) &&
           std::ranges::any_of(pattern_.axes,
                               [&](const Var& axis) { return pattern_.is_free(axis); }) &&
           std::ranges::any_of(pattern_.axes,
                               [&](const Var& axis) { return is_weights_axis(pattern_, axis); });
  }

  // Each edge of a padded window takes a version of the tile, and those of two free axes multiply.
  bool has_too_many_edges(const Var& vector_axis, const Var& row_axis) const {
    const auto has_edges = [&](const Var& axis) {
      return axis && pattern_.is_free(axis) &&
             std::ranges::any_of(pattern_.conditions,
                                 [&](const Index& test) { return test.depends_on(axis); });
    };
    return has_edges(vector_axis) && has_edges(row_axis);
  }

  Price price_of(const Expr& value, const Var& axis, int64_t width = 0) const {
    Price price{.operations = count_operations(value)};
    for (const Expr& load : find_all(value, ExprKind::Load)) {
      const bool is_packed = options_.packs_weights && is_constant(load);
      price.loads += is_packed ? 1 : access_cost(load->indices[0], axis, std::max(width, lanes_));
    }
    // Bytes that meet halfwords are widened as they are loaded.
    if (adds_separately() && value->dtype == DType::Int8)
      price.operations += is_constant(value) ? 1 : 0;
    // Of the sides of a condition, only one runs.
    const auto sides = static_cast<double>(find_all(value, ExprKind::If).size() + 1);
    price.loads = std::max(price.loads / sides, std::min(price.loads, 1.0));
    price.operations -= sides - 1;
    return price;
  }

  bool adds_separately() const {
    return pattern_.grouped && options_.machine.vector_dot == VectorDot::Halfwords;
  }

  // A dot product cannot compute or gather its operand.
  bool needs_staging(const Expr& value) const {
    return pattern_.grouped && !is_constant(value) &&
           (value->kind != ExprKind::Load || value->indices[0].stride(pattern_.grouped) != 1);
  }

  // Staging pays if the operand is dearer than a load, and is used several times.
  bool is_worth_staging(const Operand& operand, const Price& price, const Tile& tile) const {
    if (pattern_.grouped) return needs_staging(operand.value) && !operand.stage.empty();
    const bool varies_both_ways =
        uses(operand.value, tile.vector_axis) && uses(operand.value, tile.row_axis);
    const double reuse = pattern_.points(pattern_.axes) * pattern_.points(pattern_.reduced) /
                         pattern_.points(pattern_.axes_of(operand.value));
    const bool is_dear =
        price.operations > 0 || (price.loads > 1 && uses(operand.value, tile.vector_axis));
    return !operand.stage.empty() && !tile.sums_lanes(pattern_) && is_dear && !varies_both_ways &&
           reuse >= 4;
  }

  // Widened weights take the place that packed ones would have had in the second-level cache.
  int64_t room_to_stage(const Expr& value) const {
    const int64_t panel = options_.machine.caches.l2_bytes * 5 / 16;
    return options_.shuffles && is_constant(value) ? std::max(panel, kMaxScratchBytes)
                                                   : kMaxScratchBytes;
  }

  // A dot product's operand is made a whole vector of bytes at a time.
  double cycles_to_stage(const Expr& value, const Tile& tile) const {
    const std::vector<Var> own = pattern_.axes_of(value);
    if (own.empty()) return 0;
    const bool is_grouped = contains(own, pattern_.grouped) && !is_constant(value);
    Var axis =
        contains(own, tile.vector_axis) ? tile.vector_axis : cheapest_axis(value, own, lanes_);
    if (is_grouped) axis = pattern_.grouped;
    const int64_t width = lanes_ * (is_grouped ? pattern_.terms : 1);
    Price price = price_of(value, axis, width);
    if (options_.shuffles && !is_grouped && axis_of_squares(value, own, axis, lanes_))
      price = {.loads = 1, .operations = kShufflesInSquare};
    const double vectors = pattern_.points(own) / static_cast<double>(pattern_.extent(axis)) *
                           static_cast<double>(ceil_div(pattern_.extent(axis), width));
    return vectors * (price.loads + price.operations + 2) / costs_.issue_width;
  }

  void try_sizes(Tile tile) {
    prices_.clear();
    once_staged_.assign(pattern_.operands.size(), std::nullopt);
    for (const Operand& operand : pattern_.operands) {
      prices_.push_back(price_of(operand.value, tile.vector_axis));
    }
    const Var epilogue_axis = tile.sums_lanes(pattern_) ? Var() : tile.vector_axis;
    const Price epilogue = price_of(pattern_.epilogue, epilogue_axis);
    finish_cycles_ = (epilogue.loads + epilogue.operations) / costs_.issue_width +
                     (access_cost(pattern_.target.offset, epilogue_axis, lanes_) *
                      caches_.store_penalty(epilogue_axis)) +
                     (tile.sums_lanes(pattern_) ? costs_.horizontal_sum : 0);
    if (pattern_.reduced.empty()) {
      if (options_.shuffles && finish_cycles_ <= kLightCycles &&
          pattern_.extent(tile.vector_axis) >= kMinLightSteps * kLightVectors * lanes_) {
        tile.vectors = kLightVectors;
      }
      if (options_.shuffles) widen_map(tile);
      return consider(tile);
    }

    if (tile.sums_lanes(pattern_) && tile.row_axis && pattern_.operands.size() == 2)
      try_columns(tile);
    // Where each accumulator has operands of its own, those need registers too.
    const bool shares_operands =
        std::ranges::none_of(pattern_.operands, [&](const Operand& operand) {
          return uses(operand.value, tile.vector_axis) && uses(operand.value, tile.row_axis);
        });
    const int64_t registers = options_.machine.vector_registers - (adds_separately() ? 1 : 0);
    const int64_t max_vectors =
        std::min(pattern_.is_free(tile.vector_axis) ? kMaxFreeVectors : kMaxVectors,
                 ceil_div(tile.vector_axis.extent(), lanes_));
    int64_t max_rows = 1;
    if (tile.row_axis)
      max_rows = std::min(pattern_.is_free(tile.row_axis) ? kMaxFreeRows : kMaxRows,
                          tile.row_axis.extent());
    for (tile.vectors = 1; tile.vectors <= max_vectors; ++tile.vectors) {
      for (tile.rows = tile.row_axis ? 2 : 1; tile.rows <= max_rows; ++tile.rows) {
        const int64_t sums = tile.vectors * tile.rows;
        if (shares_operands ? sums + tile.vectors < registers : 3 * sums <= registers)
          consider(tile);
      }
    }
  }

  // Two vectors of a long function overlap their steps. Several of a row that is looked up share
  // the check of its subscript.
  void widen_map(Tile& tile) const {
    const int64_t vectors = pattern_.extent(tile.vector_axis) / lanes_;
    const Expr& value = pattern_.epilogue;
    const bool is_looked_up = value->buffer && value->indices[0].is_checked() &&
                              value->indices[0].stride(tile.vector_axis) == 1;
    if (std::ranges::any_of(find_all(pattern_.epilogue, ExprKind::Apply), is_elementary)) {
      if (vectors >= kMinLightSteps && lanes_ <= kMaxDoubledLanes) tile.lanes *= 2;
    } else if (is_looked_up) {
      tile.vectors = std::clamp<int64_t>(vectors, 1, kMaxVectors);
    }
  }

  // Both factors lie along the sum, so each vector of one meets several of the other.
  void try_columns(Tile tile) {
    const Expr& left = pattern_.operands[0].value;
    const Expr& right = pattern_.operands[1].value;
    if (uses(left, tile.row_axis) == uses(right, tile.row_axis) || pattern_.is_free(tile.row_axis))
      return;
    for (const Var& axis : pattern_.axes) {
      if (pattern_.is_free(axis) || uses(left, axis) == uses(right, axis) ||
          uses(left, axis) == uses(left, tile.row_axis))
        continue;
      tile.column_axis = axis;
      for (tile.columns = 2; tile.columns <= std::min(kMaxVectors, axis.extent()); ++tile.columns) {
        for (tile.rows = 2; tile.rows <= std::min(kMaxVectors, tile.row_axis.extent());
             ++tile.rows) {
          if ((tile.rows + 1) * tile.columns < options_.machine.vector_registers) consider(tile);
        }
      }
    }
  }

  double step_cycles(const Tile& tile, const std::vector<Price>& prices, int64_t vectors,
                     int64_t rows) const {
    double loads = 0;
    double lines = 0;
    double overhead = 0.5;
    auto operations =
        static_cast<double>(vectors * rows * tile.columns * (adds_separately() ? 2 : 1));
    for (size_t i = 0; i < prices.size(); ++i) {
      const Expr& value = pattern_.operands[i].value;
      const bool is_vector = uses(value, tile.vector_axis);
      const auto copies =
          static_cast<double>((is_vector ? vectors : 1) * (uses(value, tile.row_axis) ? rows : 1) *
                              (uses(value, tile.column_axis) ? tile.columns : 1));
      loads += copies * prices[i].loads;
      if (!prices[i].is_staged && options_.shuffles)
        lines += caches_.lines_in_step(value, tile, vectors, rows);
      operations += copies * prices[i].operations;
      overhead += copies * (is_vector ? costs_.vector_load : costs_.broadcast);
    }
    return std::max({loads / costs_.issue_width, operations / costs_.issue_width, costs_.latency,
                     lines * kCyclesForLine}) +
           overhead;
  }

  // Whether the gate may pass only some of a tile's `length` points along `axis`.
  bool straddles_gate(const Var& axis, int64_t length) const {
    return axis && std::ranges::any_of(pattern_.gate, [&](const Index& condition) {
             const Var inner("inner", std::min(length, axis.extent()));
             const Index point =
                 (Index(Var("outer", ceil_div(axis.extent(), length))) * length) + inner;
             return substitute(condition, {{axis, point}}).depends_on(inner);
           });
  }

  // Where padding ends the lanes, the tiles at each end of a row mask their sums.
  double edge_penalty(const Tile& tile) const {
    const auto tests_lanes = [&](const Index& test) { return test.depends_on(tile.vector_axis); };
    if (pattern_.operands.size() < 2 || std::ranges::none_of(pattern_.conditions, tests_lanes))
      return 1;
    const auto vectors = static_cast<double>(ceil_div(pattern_.extent(tile.vector_axis), lanes_));
    return std::min(1 + (kVectorsOfEdges / (vectors * vectors)), kMostEdgePenalty);
  }

  double staging_cycles(size_t operand, const Tile& tile) {
    const Expr& value = pattern_.operands[operand].value;
    std::optional<double>& once = once_staged_[operand];
    if (!once) once = cycles_to_stage(value, tile) + caches_.cycles_waited_for(value, tile);
    return *once * caches_.times_staged(value, tile);
  }

  void consider(Tile tile) {
    std::vector<Price> prices = prices_;
    std::vector<Expr> in_place;
    const bool tests_each_point = straddles_gate(tile.row_axis, tile.rows) ||
                                  straddles_gate(tile.column_axis, tile.columns) ||
                                  straddles_gate(tile.vector_axis, tile.vectors * tile.lanes);
    double penalty = tests_each_point ? kUngatedPenalty : 1;
    for (size_t i = 0; i < prices.size(); ++i) {
      const Operand& operand = pattern_.operands[i];
      if (is_worth_staging(operand, prices[i], tile) &&
          caches_.panel_bytes(operand.value, tile) <= room_to_stage(operand.value)) {
        tile.staged.push_back(operand);
        tile.cycles += staging_cycles(i, tile);
        prices[i] = {.loads = 1, .is_staged = true};
      } else if (needs_staging(operand.value)) {
        penalty = kNoDotPenalty;
      } else {
        in_place.push_back(operand.value);
      }
    }
    tile.banded = caches_.operand_to_band(tile);
    for (const Expr& value : in_place) {
      penalty *= caches_.cache_penalty(value, tile);
      tile.cycles += caches_.cycles_waited_for(value, tile);
    }
    penalty *= edge_penalty(tile);
    if (tile.column_axis) {
      const int64_t extent = tile.column_axis.extent();
      penalty *= static_cast<double>(ceil_div(extent, tile.columns)) / static_cast<double>(extent);
    }

    const int64_t columns = pattern_.extent(tile.vector_axis);
    const int64_t all_vectors = ceil_div(columns, lanes_);
    const int64_t all_rows = tile.row_axis ? pattern_.extent(tile.row_axis) : 1;
    const double tiled_points = static_cast<double>(columns * all_rows);
    const double long_runs =
        tile.row_axis && pattern_.is_free(tile.row_axis) ? kShareOfLongRuns : 0;
    const double repeats = pattern_.points(pattern_.axes) * pattern_.points(pattern_.reduced) /
                           tiled_points / static_cast<double>(pattern_.terms);
    // Whole tiles, then the narrower ones at the edges.
    using Run = std::pair<int64_t, int64_t>;
    for (const auto& [vectors, across] :
         {Run{tile.vectors, all_vectors / tile.vectors}, Run{all_vectors % tile.vectors, 1}}) {
      for (const auto& [rows, down] :
           {Run{tile.rows, all_rows / tile.rows}, Run{all_rows % tile.rows, 1}}) {
        if (vectors == 0 || rows == 0 || pattern_.reduced.empty()) continue;
        double step = step_cycles(tile, prices, vectors, rows);
        if (long_runs > 0) {
          const double in_whole_tile = step_cycles(tile, prices, vectors, tile.rows) *
                                       static_cast<double>(rows) / static_cast<double>(tile.rows);
          step += long_runs * (in_whole_tile - step);
        }
        tile.cycles += penalty * repeats * static_cast<double>(across * down) * step;
      }
    }
    const double results = tile.sums_lanes(pattern_)
                               ? static_cast<double>(tile.vectors)
                               : static_cast<double>(all_vectors) / static_cast<double>(columns);
    tile.cycles += pattern_.points(pattern_.axes) * results * finish_cycles_;
    const auto place = std::ranges::find_if(
        ranking_, [&](const Tile& other) { return tile.cycles < other.cycles * 0.9999; });
    if (place == ranking_.end() && ranking_.size() > options_.runner_up) return;
    ranking_.insert(place, std::move(tile));
    ranking_.resize(std::min(ranking_.size(), options_.runner_up + 1));
  }

  const Pattern& pattern_;
  const ScheduleOptions& options_;
  const Costs& costs_;
  CacheCosts caches_;
  int64_t lanes_ = 1;
  std::vector<Tile> ranking_;  // The best so far, in order.
  // For the vector axis being tried.
  std::vector<Price> prices_;
  std::vector<std::optional<double>> once_staged_;
  double finish_cycles_ = 0;
};

}  // namespace

Tile choose_tile(const Pattern& pattern, const ScheduleOptions& options) {
  return TileChooser(pattern, options).choose();
}

}  // namespace plait
